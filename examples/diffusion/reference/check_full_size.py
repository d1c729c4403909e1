#!/usr/bin/env python3
"""Compare tk-diffusion with diffusers in f32, on a network of Stable Diffusion 1.5 at 512 x 512.

The error is the largest difference, over the largest magnitude in diffusers' result.
"""

import sys
import tempfile
from pathlib import Path

import torch
from peer import CLASSES, STANDARD, STANDARD_INPUTS, argument_parser, forward, run_program
from safetensors.torch import load_file, save_file

BOUNDS = {"f32": 1e-3, "f16": 2e-2}
TIMESTEP = 981


def save_random_model(network: str, folder: Path) -> None:
    model = CLASSES[network](**STANDARD[network])
    for weight in model.parameters():
        if weight.ndim == 1:  # Norms start with weights of 1 and biases of 0, which hide mistakes.
            weight += 0.1 * torch.randn_like(weight)
    model.save_pretrained(folder)


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--model", type=Path, help="the network's folder; random by default")
    args = parser.parse_args()
    torch.manual_seed(1)
    errors = []
    with tempfile.TemporaryDirectory() as name, torch.no_grad():
        folder = Path(name)
        if not args.model:
            save_random_model(args.network, folder)
        model = args.model or folder
        inputs = {key: torch.randn(shape) for key, shape in STANDARD_INPUTS[args.network].items()}
        save_file(inputs, folder / "input.safetensors")
        place = "cuda" if torch.cuda.is_available() else "cpu"
        torch.backends.cudnn.allow_tf32 = False
        expected = forward(
            CLASSES[args.network].from_pretrained(model).to(place),
            {key: value.to(place) for key, value in inputs.items()},
            TIMESTEP,
        ).cpu()
        for device in args.devices:
            files = ["--model", model, "--input", folder / "input.safetensors", "--out", folder]
            run_program(args, device, *files, "--timestep", TIMESTEP)
            actual = load_file(folder / f"{args.network}.safetensors")["result"]
            errors.append(((actual - expected).abs().max() / expected.abs().max()).item())
            print(f"error    {errors[-1]:.1e}\n")
    sys.exit(0 if all(error <= BOUNDS[args.precision] for error in errors) else 1)


if __name__ == "__main__":
    main()
