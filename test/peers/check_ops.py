#!/usr/bin/env python3
"""Compare every op with PyTorch in f64, and with ggml, and print the worst error of each.

An error is the largest difference in a result, over the largest magnitude in the peer's.
"""

import argparse
import json
import math
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from with_ggml import Ggml
from with_pytorch import OPS, Op

# By the type of the result. The 16-bit ones are two roundings, and integers must be equal.
BOUNDS = {"f32": 5e-6, "f16": 2.0**-10, "bf16": 2.0**-7}
COLUMNS = [*BOUNDS, "integers"]
UNSIGNED_BITS = {"u8": 8, "u32": 32}
# No two libraries draw the same numbers. The conformance tests check their distributions.
RANDOM = {"rand", "randn", "dropout"}


def load(stored: dict[str, Any]) -> Tensor:
    """JSON has null for a number that is not finite."""
    numbers = [math.nan if value is None else value for value in stored["values"]]
    values = torch.tensor(numbers, dtype=torch.float64).reshape(stored["shape"])
    return values if stored["type"] in BOUNDS else values.long()


def error_of(stored: dict[str, Any], expected: Tensor) -> float:
    actual = load(stored)
    if actual.shape != expected.shape:
        return math.inf
    if stored["type"] in UNSIGNED_BITS:
        expected = expected.long() % 2 ** UNSIGNED_BITS[stored["type"]]
    expected = expected.detach().double()
    difference = (actual - expected).abs().nan_to_num(math.inf).max().item()
    return float(difference / (expected.abs().max().item() or 1))


def judge(trial: dict[str, Any], op: Op) -> tuple[float, bool]:
    """The worst error among a trial's results, and whether each is within its bound."""
    inputs = {name: load(stored) for name, stored in trial["inputs"].items()}
    results = op(**inputs, **trial["options"])
    pairs = zip(trial["outputs"], results if isinstance(results, tuple) else [results], strict=True)
    errors = [(error_of(stored, result), BOUNDS.get(stored["type"], 0)) for stored, result in pairs]
    return max(error for error, _ in errors), all(error <= bound for error, bound in errors)


def compare(program: Path, peers: dict[str, dict[str, Op]]) -> bool:
    """Print the table of one back end, and return whether all agreed."""
    lines = subprocess.run([program], stdout=subprocess.PIPE, check=True).stdout.splitlines()
    if not lines:
        print(f"{program.name}: no device\n")
        return True
    trials = [trial for trial in map(json.loads, lines) if trial["op"] not in RANDOM]
    worst: dict[tuple[str, str], dict[str, float]] = defaultdict(dict)
    failed = set()
    for trial in trials:
        column = trial["type"] if trial["type"] in BOUNDS else "integers"
        for peer, ops in peers.items():
            if op := ops.get(trial["op"]):
                row = trial["op"], peer
                error, agrees = judge(trial, op)
                worst[row][column] = max(error, worst[row].get(column, 0))
                if not agrees:
                    failed.add(row)

    print(f"{trials[0]['device']}\n{'op':28}{'peer':8}", *(f"{name:>9}" for name in COLUMNS))
    for row, errors in worst.items():
        cells = (f"{errors[name]:9.1e}" if name in errors else " " * 9 for name in COLUMNS)
        print(f"{row[0]:28}{row[1]:8}", *cells, "DIFFERS" if row in failed else "")
    unmatched = sorted({trial["op"] for trial in trials} - {op for op, _ in worst})
    if unmatched:
        print("Not compared:", "; ".join(unmatched))
    print(f"{len(worst) - len(failed)} of {len(worst)} agree\n")
    return not failed and not (unmatched and "ggml" in peers)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="+", type=Path, help="builds of run_ops.cpp")
    parser.add_argument("--ggml", type=Path, help="ggml's shared CPU library")
    args = parser.parse_args()
    peers = {"PyTorch": OPS} | ({"ggml": Ggml(args.ggml).ops()} if args.ggml else {})
    agreed = [compare(program.resolve(), peers) for program in args.programs]
    sys.exit(0 if all(agreed) else 1)


if __name__ == "__main__":
    main()
