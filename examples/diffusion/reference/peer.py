"""Both networks in diffusers, and tk-diffusion beside them."""

import argparse
import subprocess
from pathlib import Path
from typing import Any

from diffusers import AutoencoderKL, UNet2DConditionModel
from torch import Tensor

CLASSES = {"vae": AutoencoderKL, "unet": UNet2DConditionModel}
# Where Stable Diffusion 1.5 differs from the defaults of those classes.
STANDARD: dict[str, dict[str, Any]] = {
    "vae": {
        "block_out_channels": [128, 256, 512, 512],
        "layers_per_block": 2,
        "down_block_types": ["DownEncoderBlock2D"] * 4,
        "up_block_types": ["UpDecoderBlock2D"] * 4,
    },
    "unet": {"cross_attention_dim": 768},
}
STANDARD_INPUTS = {
    "vae": {"latent": [1, 4, 64, 64]},
    "unet": {"latent": [1, 4, 64, 64], "text": [1, 77, 768]},
}


def forward(model: Any, inputs: dict[str, Tensor], timestep: float) -> Tensor:  # noqa: ANN401
    if "text" in inputs:
        return model(inputs["latent"], timestep, inputs["text"]).sample
    return model.decode(inputs["latent"] / model.config.scaling_factor).sample


def argument_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("network", choices=CLASSES)
    parser.add_argument("--program", type=Path, required=True, help="tk-diffusion")
    parser.add_argument("--devices", nargs="+", default=["cpu"], help="tk-diffusion's")
    parser.add_argument("--precision", choices=["f32", "f16"], default="f32")
    return parser


def run_program(args: argparse.Namespace, device: str, *options: object) -> str:
    """Print its report, and return it."""
    command = [args.program.resolve(), args.network, "--device", device]
    command += ["--precision", args.precision, *options]
    report = subprocess.check_output(list(map(str, command)), text=True)
    print(report, end="", flush=True)
    return report
