"""Times cases in PyTorch, by the method of the C++ programs.

Reads the lines that `bench_cpu --list` prints, and writes JSON in Google Benchmark's form.
"""

import argparse
import json
import math
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from threading import Barrier, Lock
from typing import Any

import torch
from pytorch_ops import OPS, Inputs, Op

TYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16, "i32": torch.int32}
MOST_CALLS = 512


@dataclass
class Case:
    name: str
    bytes: float

    @property
    def op(self) -> Op | None:
        return OPS.get(self.name.split("/")[1])

    def inputs(self, device: str) -> Inputs:
        group, _, element, shape = self.name.split("/")
        view = group.split("-")[1] if group.startswith("sweep-") else "dense"
        return Inputs(tuple(map(int, shape.split("x"))), TYPES[element], device, view)

    def batch_size(self, batch_mb: int) -> int:
        return min(math.ceil(batch_mb * 1e6 / self.bytes), MOST_CALLS) if self.bytes else 1


def host_timer(batch: Callable[[], object], device: str) -> Callable[[], float]:
    def seconds() -> float:
        start = time.perf_counter()
        results = batch()
        getattr(torch, device).synchronize()
        elapsed = time.perf_counter() - start
        del results
        return elapsed

    return seconds


def graph_timer(batch: Callable[[], object]) -> Callable[[], float]:
    graph = torch.cuda.CUDAGraph()
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        graph.capture_begin()
        batch()
        graph.capture_end()
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))

    def seconds() -> float:
        graph.replay()  # Keeps the GPU busy while the timed one is queued.
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1e3

    return seconds


def prepare(case: Case, args: argparse.Namespace) -> Callable[[], float] | None:
    """Compiles the case if asked to, and returns what measures the seconds of one call."""
    op, inputs = case.op, case.inputs(args.device)
    replayed = args.device == "cuda" and "eager" not in case.name
    if (
        op is None
        or (op.f32_only and inputs.dtype != torch.float32)
        or (args.compile and not op.compiles)
        or ("/replayed_chain/" in case.name and not replayed)
    ):
        return None
    function = op.eager
    if args.compile:
        function = torch.compile(op.formula or op.eager, dynamic=False, fullgraph=True)
        function(*op.operands(inputs))

    def measure() -> float:
        operands = [op.operands(inputs) for _ in range(case.batch_size(args.batch_mb))]
        function(*operands[0])

        def batch() -> object:
            return [function(*each) for each in operands]

        timer = graph_timer(batch) if replayed else host_timer(batch, args.device)
        timer()
        seconds = statistics.median(timer() for _ in range(args.repeats))
        return seconds / (len(operands) * op.ops_per_call)

    return measure


def run_share(
    cases: list[Case], args: argparse.Namespace, compiled: Barrier, turn: Lock
) -> list[dict[str, Any]]:
    """The processes compile side by side, and then measure one at a time."""
    torch.set_num_threads(args.threads)
    torch._dynamo.config.recompile_limit = len(cases) + 1
    if args.attention:
        for name in ("flash", "cudnn", "mem_efficient", "math"):
            getattr(torch.backends.cuda, f"enable_{name}_sdp")(name == args.attention)
    measures = {}
    try:
        for case in cases:
            measures[case.name] = prepare(case, args)
            torch.cuda.empty_cache()
    finally:
        compiled.wait()
    results = []
    with turn:
        for name, measure in measures.items():
            if measure:
                results.append({"name": name, "real_time": 1e6 * measure()})
                print(f"{name:56} {results[-1]['real_time']:12.2f} us", file=sys.stderr)
                torch.cuda.empty_cache()
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--attention", choices=["flash", "cudnn"], help="the only back end to use")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--batch-mb", type=int)
    args = parser.parse_args()
    args.batch_mb = args.batch_mb or (2000 if args.device == "cuda" else 1000)

    cases = [Case(name, float(size)) for name, size, _ in map(str.split, sys.stdin)]
    count = max(1, min(args.threads, len(cases))) if args.compile else 1
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    with multiprocessing.Manager() as manager, ProcessPoolExecutor(count) as pool:
        shared = args, manager.Barrier(count), manager.Lock()
        shares = [pool.submit(run_share, cases[i::count], *shared) for i in range(count)]
        results = [result for share in shares for result in share.result()]
    json.dump(
        {"context": {"device": f"PyTorch {torch.__version__}"}, "benchmarks": results}, sys.stdout
    )


if __name__ == "__main__":
    main()
