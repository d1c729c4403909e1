#!/usr/bin/env python3
"""Times a step that is split between a GPU and the CPU, against the sum of its layers' times.

The CPU's share is the step of a model that lacks the GPU's layers. The GPU's share is how much
longer it takes for the whole model than for that one. Neither figure has a transfer in it.
"""

import argparse
import array
import math
import statistics
import tempfile
from pathlib import Path

import transformers
from random_model import MODELS, write_model
from training import run_program


def step_seconds(args: argparse.Namespace, folder: Path, model: str, gpu_layers: int) -> float:
    shared = ("batch", "seq", "steps", "precision", "device")
    options = {name: getattr(args, name) for name in shared}
    options |= {"model": folder / model, "tokens": folder / "ids", "lr": 1e-4}
    log, _ = run_program(args.program, folder / "out", options | {"gpu-layers": gpu_layers})
    seconds: list[float] = [args.batch * args.seq / line["tokens_per_s"] for line in log]
    return statistics.median(seconds[len(seconds) // 3 :])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, required=True, help="tk-llama")
    parser.add_argument("--device", choices=["cuda", "vulkan"], required=True)
    parser.add_argument("--model", choices=MODELS, default="135m")
    parser.add_argument("--gpu-layers", type=int, default=24)
    parser.add_argument("--precision", choices=["f32", "bf16"], default="f32")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--seq", type=int, default=128)
    parser.add_argument("--steps", type=int, default=12)
    parser.add_argument("--rounds", type=int, default=3, help="each figure is the best of these")
    args = parser.parse_args()
    transformers.logging.disable_progress_bar()

    fields = MODELS[args.model]
    layers = int(str(fields["num_hidden_layers"]))
    if not 0 < args.gpu_layers < layers:
        parser.error(f"--gpu-layers must be from 1 to {layers - 1}")
    runs = [("whole", args.gpu_layers), ("rest", 0), ("whole", layers + 1), ("rest", layers + 1)]
    best = [math.inf] * len(runs)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_model(fields, folder / "whole")
        write_model(fields | {"num_hidden_layers": layers - args.gpu_layers}, folder / "rest")
        (folder / "ids").write_bytes(array.array("I", range(256)).tobytes() * args.seq)
        for _ in range(args.rounds):
            times = [step_seconds(args, folder, model, count) for model, count in runs]
            best = [min(pair) for pair in zip(best, times, strict=True)]

    split, cpu, whole, rest = (seconds * 1e3 for seconds in best)
    gpu = whole - rest
    print(f"split {split:.2f} ms, CPU {cpu:.2f} ms, GPU {gpu:.2f} ms: {split / (cpu + gpu):.3f}x")


if __name__ == "__main__":
    main()
