#!/usr/bin/env python3
"""Times a whole training step of tk-llama beside PyTorch's: the median of the later steps."""

import argparse
import re
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
import transformers
from training import loss_of, make_optimizer, read_samples, run_program, update

PEERS = ("eager", "eager-graph", "compiled", "compiled-graph")
LR = 1e-4


def time_program(args: argparse.Namespace, device: str) -> tuple[list[float], int]:
    shared = ("model", "tokens", "batch", "seq", "steps", "precision")
    options = {name: getattr(args, name) for name in shared} | {"device": device, "lr": LR}
    with tempfile.TemporaryDirectory() as out:
        log, printed = run_program(args.program, Path(out), options)
    seconds = [args.batch * args.seq / line["tokens_per_s"] for line in log]
    return seconds, int(re.findall(r"Peak memory: (\d+)", printed)[0])


def time_pytorch(args: argparse.Namespace, peer: str) -> tuple[list[float], int]:
    on_gpu = args.device != ["cpu"]
    device = "cuda" if on_gpu else "cpu"
    model = transformers.AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    model.to(device).train()
    optimizer = make_optimizer(model, LR, capturable=peer.endswith("graph"))
    batch = read_samples(args.tokens, args.seq, device)[: args.batch].clone()
    forward = torch.compile(loss_of) if peer.startswith("compiled") else loss_of

    def step() -> None:
        with torch.autocast(device, torch.bfloat16, enabled=args.precision == "bf16"):
            loss = forward(model, batch)
        update(model, optimizer, loss)

    run: Any = step
    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
    if peer.endswith("graph"):
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(3):
                step()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            step()
        run = graph.replay
    seconds = []
    for _ in range(args.steps):
        start = time.perf_counter()
        run()
        if on_gpu:
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return seconds, torch.cuda.max_memory_allocated() >> 20 if on_gpu else 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, required=True, help="tk-llama")
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--tokens", type=Path, required=True)
    parser.add_argument("--device", nargs="+", default=["cuda", "vulkan"])
    parser.add_argument("--peer", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--precision", choices=["f32", "bf16"], default="bf16")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--seq", type=int, default=128)
    parser.add_argument("--steps", type=int, default=30)
    args = parser.parse_args()
    transformers.logging.disable_progress_bar()

    def show(name: str, seconds: list[float], mebibytes: int) -> None:
        median = statistics.median(seconds[len(seconds) // 3 :])
        print(f"{name:24} {median * 1e3:9.2f} ms", f"{mebibytes:7} MiB" * (mebibytes > 0))

    for device in args.device:
        show(f"tk-llama {device}", *time_program(args, device))
    for peer in args.peer:
        show(f"PyTorch {peer}", *time_pytorch(args, peer))


if __name__ == "__main__":
    main()
