"""One training job, as tk-llama runs it and as PyTorch does."""

import json
import subprocess
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.optim import AdamW


def run_program(program: Path, out: Path, options: dict[str, Any]) -> tuple[list[Any], str]:
    """Returns the lines of tk-llama's log, and what it printed. True stands for a bare flag."""
    log = out / "log.jsonl"
    command = [str(program.absolute()), "train", "--no-shuffle", f"--out={out}", f"--log={log}"]
    for name, value in options.items():
        if value is not None and value is not False:
            command.append(f"--{name}" if value is True else f"--{name}={value}")
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return [json.loads(line) for line in log.read_text().splitlines()], printed


def read_samples(tokens: Path, seq: int, device: str) -> Tensor:
    """Row i is tokens i * seq to i * seq + seq."""
    ids = torch.frombuffer(bytearray(tokens.read_bytes()), dtype=torch.int32)
    return ids.long().to(device).unfold(0, seq + 1, seq)


def make_optimizer(model: Module, lr: float, **options: bool) -> AdamW:
    trained = [p for p in model.parameters() if p.requires_grad]
    groups = [
        {"params": [p for p in trained if p.dim() > 1], "weight_decay": 0.01},
        {"params": [p for p in trained if p.dim() == 1], "weight_decay": 0.0},
    ]
    return AdamW(groups, lr=lr, fused=True, **options)


def loss_of(model: Module, batch: Tensor) -> Tensor:
    logits = model(input_ids=batch[:, :-1], use_cache=False).logits
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1).float(), batch[:, 1:].flatten())


def update(model: Module, optimizer: AdamW, loss: Tensor) -> None:
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
