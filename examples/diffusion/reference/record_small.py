#!/usr/bin/env python3
"""Run the small networks in diffusers, and write small_networks.json."""

import json
from typing import Any

import diffusers
import torch
from peer import CLASSES, forward
from small_networks import RECORD, TIMESTEP, values

CONFIGS: dict[str, dict[str, Any]] = {
    "vae": {
        "block_out_channels": [8, 16],
        "down_block_types": ["DownEncoderBlock2D"] * 2,
        "up_block_types": ["UpDecoderBlock2D"] * 2,
        "norm_num_groups": 4,
    },
    "unet": {
        "block_out_channels": [8, 16],
        "down_block_types": ["CrossAttnDownBlock2D", "DownBlock2D"],
        "up_block_types": ["UpBlock2D", "CrossAttnUpBlock2D"],
        "layers_per_block": 1,
        "norm_num_groups": 4,
        "attention_head_dim": [1, 2],
        "cross_attention_dim": 12,
    },
}
# Two images each, and an odd side, which the UNet must round when it halves it.
INPUTS = {"vae": {"latent": [2, 4, 3, 4]}, "unet": {"latent": [2, 4, 5, 6], "text": [2, 7, 12]}}


def tensors(shapes: dict[str, list[int]]) -> dict[str, torch.Tensor]:
    return {
        name: torch.tensor(values(name, shape)).reshape(shape) for name, shape in shapes.items()
    }


def record(network: str) -> dict[str, Any]:
    model = CLASSES[network](**CONFIGS[network]).eval()
    shapes = {name: list(weight.shape) for name, weight in model.state_dict().items()}
    model.load_state_dict(tensors(shapes))
    result = forward(model, tensors(INPUTS[network]), TIMESTEP)
    return {
        "config": json.loads(model.to_json_string()),
        "weights": shapes,
        "inputs": INPUTS[network],
        "shape": list(result.shape),
        "result": [round(value, 6) for value in result.flatten().tolist()],
    }


def main() -> None:
    with torch.no_grad():
        records = {network: record(network) for network in CLASSES}
    RECORD.write_text(json.dumps(records, separators=(",", ":")) + "\n")
    print(f"{RECORD}: from diffusers {diffusers.__version__}")


if __name__ == "__main__":
    main()
