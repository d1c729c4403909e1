"""Runs the benchmark programs and prints, in Markdown, how tensorkit compares with its peers."""

import argparse
import contextlib
import ctypes
import importlib.util
import json
import os
import re
import shlex
import shutil
import statistics
import subprocess
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

TITLES = {
    "cpu": "CPU",
    "cuda": "CUDA",
    "vulkan": "Vulkan",
    "eigen": "Eigen, 1 thread",
    "ggml_cpu": "ggml",
    "ggml_vulkan": "ggml Vulkan",
    "cub": "CUB",
    "torch_cpu": "PyTorch",
    "torch_cuda": "PyTorch",
    "torch_cuda_compiled": "torch.compile",
    "torch_cuda_flash": "FlashAttention-2",
    "torch_cuda_cudnn": "cuDNN",
}
ATTENTION_RUNNERS = {"torch_cuda_flash": "flash", "torch_cuda_cudnn": "cudnn"}
# The other peers take neither views nor eager calls.
SWEEP_RUNNERS = ["cpu", "cuda", "vulkan", "torch_cpu", "torch_cuda"]
# Each table has back ends of tensorkit, and their peers.
TABLES = {
    "CPU": (["cpu"], ["eigen", "ggml_cpu", "torch_cpu"]),
    "GPU": (
        ["cuda", "vulkan"],
        ["cub", "torch_cuda_compiled", "torch_cuda", *ATTENTION_RUNNERS, "ggml_vulkan"],
    ),
}


@dataclass
class Work:
    bytes: float
    flops: float


@dataclass
class Result:
    device: str
    microseconds: dict[str, float]


# ---- Measuring


@contextlib.contextmanager
def sm_clocks() -> Iterator[list[int]]:
    """Samples an NVIDIA card's clock in MHz, with an idle CUDA context open.

    Without that context, the clock sinks when only Vulkan work runs.
    """
    samples: list[int] = []
    if not shutil.which("nvidia-smi"):
        yield samples
        return
    cuda = ctypes.CDLL("libcuda.so.1")
    if cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0):
        sys.exit("compare.py: cannot open a CUDA context")
    query = ["--id=0", "--query-gpu=clocks.sm", "--format=csv,noheader,nounits", "--loop-ms=500"]
    with subprocess.Popen(["nvidia-smi", *query], stdout=subprocess.PIPE, text=True) as sampler:
        try:
            yield samples
        finally:
            sampler.terminate()
            samples += map(int, re.findall(r"\d+", sampler.communicate()[0]))


def sweep_option(args: argparse.Namespace) -> list[str]:
    return [] if args.sweep is None else [f"--sweep={args.sweep}"]


def measure(runner: str, cases: dict[str, Work], args: argparse.Namespace) -> None:
    """Leaves the runner's results in a file. Its progress goes to stderr."""
    file = args.results / f"{runner}.json"
    options = [f"--repeats={args.repeats}", f"--threads={args.threads}"]
    options += [f"--batch-mb={args.batch_mb}"] if args.batch_mb else []
    if runner.startswith("torch"):
        compiled = runner.endswith("compiled")
        script = Path(__file__).parent / "peers" / "pytorch.py"
        options += [f"--device={runner.split('_')[1]}"] + ["--compile"] * compiled
        # Compiling takes seconds a case.
        names = [name for name in cases if not (compiled and name.startswith("widths/"))]
        if runner in ATTENTION_RUNNERS:  # They have no f32 kernels.
            options += [f"--attention={ATTENTION_RUNNERS[runner]}"]
            names = [name for name in names if re.match("attention/.*f16/", name)]
        listing = "".join(f"{name} {cases[name].bytes} {cases[name].flops}\n" for name in names)
        command = [sys.executable, str(script), *options]
        file.write_text(subprocess.check_output(command, input=listing, text=True))
        return
    options += [f"--benchmark_filter=^({'|'.join(cases)})/", f"--benchmark_out={file}"]
    options += ["--overlap"] * args.overlap + sweep_option(args)
    subprocess.run([args.programs / f"bench_{runner}", *options], stdout=sys.stderr, check=True)


def is_available(runner: str, args: argparse.Namespace) -> bool:
    if "cu" in runner and not shutil.which("nvidia-smi"):
        return False
    if runner.startswith("torch"):
        return importlib.util.find_spec("torch") is not None
    return bool((args.programs / f"bench_{runner}").exists())


def list_cases(args: argparse.Namespace) -> dict[str, Work]:
    programs = sorted(file for file in args.programs.glob("bench_*") if file.is_file())
    if not programs:
        sys.exit(f"compare.py: {args.programs} holds no benchmark programs")

    def is_chosen(name: str) -> bool:
        if args.sweep is not None and not name.startswith("sweep-"):
            return name.startswith("overhead/")
        return bool(re.search(args.filter, name))

    listing = subprocess.check_output([programs[0], "--list", *sweep_option(args)], text=True)
    cases = {
        name: Work(float(size), float(flops))
        for name, size, flops in map(str.split, listing.splitlines())
        if name.startswith("ceiling/") or is_chosen(name)
    }
    if len(cases) == 1:
        sys.exit(f"compare.py: no case matches {args.filter}")
    return cases


def read_result(file: Path) -> Result | None:
    """None if the runner had none of the cases, or did not finish."""
    try:
        report = json.loads(file.read_text())
    except (FileNotFoundError, json.JSONDecodeError):
        return None
    times = {
        entry["name"].split("/iterations")[0]: entry["real_time"]
        for entry in report["benchmarks"]
        if not entry.get("error_occurred")
    }
    return Result(report["context"]["device"], times)


# ---- Printing


def table_lines(header: list[str], rows: Iterable[list[str]]) -> list[str]:
    rule = ["---"] + ["--:"] * (len(header) - 1)
    return ["| " + " | ".join(row) + " |" for row in [header, rule, *rows]]


def print_table(header: list[str], rows: Iterable[list[str]]) -> None:
    print(*table_lines(header, rows), "", sep="\n")


def figure(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def rates(work: Work, microseconds: float | None, ceiling: float | None) -> str:
    if microseconds and work.flops:
        return f"{figure(work.flops / microseconds / 1e6)} TFLOP/s"
    if not microseconds or not work.bytes:
        return ""
    rate = work.bytes / microseconds / 1e3
    return f"{figure(rate)} ({rate / ceiling:.0%})" if ceiling else figure(rate)


def print_group(
    cases: dict[str, Work], ours: dict[str, Result], peers: dict[str, Result], ceiling: float | None
) -> None:
    header = ["case"]
    for runner in ours:
        header += [f"{TITLES[runner]} µs", "GB/s (of ceiling)", "vs best peer"]
    rows = []
    for name, work in cases.items():
        theirs = [peer.microseconds.get(name) for peer in peers.values()]
        best = min(filter(None, theirs), default=None)
        row = [" ".join(name.split("/")[1:])]
        for time in (result.microseconds.get(name) for result in ours.values()):
            ratio = f"{best / time:.2f}x" if best and time else ""
            row += [figure(time), rates(work, time, ceiling), ratio]
        rows.append(row + [figure(time) for time in theirs])
    print_table(header + [f"{TITLES[runner]} µs" for runner in peers], rows)

    def mean_ratio(mine: Result, peer: Result) -> str:
        shared = cases.keys() & mine.microseconds.keys() & peer.microseconds.keys()
        ratios = [peer.microseconds[name] / mine.microseconds[name] for name in shared]
        return f"{statistics.geometric_mean(ratios):.2f}x ({len(ratios)} cases)" if ratios else ""

    if peers:
        print_table(
            ["geometric mean of the speed-up over", *(TITLES[runner] for runner in peers)],
            (
                [TITLES[runner], *(mean_ratio(mine, peer) for peer in peers.values())]
                for runner, mine in ours.items()
            ),
        )


def print_ranking(
    cases: dict[str, Work], ours: Result, pytorch: Result | None, ceiling: float
) -> None:
    """The sweep's cases, worst first. Nothing can take less than its bytes, or than a launch."""
    times = ours.microseconds
    ranked = []
    for name in filter(lambda name: name.startswith("sweep-"), cases.keys() & times.keys()):
        work = cases[name]
        mode = name.split("/")[0].split("-")[-1]
        launch = next(time for chain, time in times.items() if f"/{mode}_chain/" in chain)
        over_floor = None if work.flops else times[name] / max(work.bytes / ceiling / 1e3, launch)
        theirs = pytorch.microseconds.get(name) if pytorch else None
        over_pytorch = times[name] / theirs if theirs else None
        row = [name.removeprefix("sweep-"), *map(figure, (times[name], over_floor, over_pytorch))]
        ranked.append((max((over_floor or 0) / 2, over_pytorch or 0), row))
    header = ["case", "µs", "times its floor", "times PyTorch's"]
    print_table(header, (row for _, row in sorted(ranked, reverse=True)))


def print_comparison(title: str, cases: dict[str, Work], results: dict[str, Result]) -> None:
    ours, peers = ({r: results[r] for r in runners if r in results} for runners in TABLES[title])
    if not ours:
        return
    print(f"## {title}\n")
    for runner, result in (ours | peers).items():
        print(f"- {TITLES[runner]}: {result.device}")
    stream = next(name for name in cases if name.startswith("ceiling/"))
    times = (result.microseconds.get(stream) for result in (ours | peers).values())
    ceiling = max((cases[stream].bytes / time / 1e3 for time in times if time), default=None)
    print(f"- Ceiling, the fastest `a + b + c + d` of any of them: {figure(ceiling)} GB/s\n")

    if ceiling and any(name.startswith("sweep-") for name in cases):
        for runner, result in ours.items():
            print(f"### {TITLES[runner]}: sweep\n")
            print_ranking(cases, result, peers.get("torch_cuda", peers.get("torch_cpu")), ceiling)
        return

    groups: dict[str, dict[str, Work]] = {}
    for name, work in cases.items():
        if name != stream and any(name in result.microseconds for result in ours.values()):
            groups.setdefault(name.split("/")[0], {})[name] = work
    for group, members in groups.items():
        print(f"### {title}: {group}\n")
        present = {r: peer for r, peer in peers.items() if members.keys() & peer.microseconds}
        print_group(members, ours, present, ceiling)


def describe_run(cases: dict[str, Work], runners: list[str], args: argparse.Namespace) -> None:
    """Leaves what publish.py needs besides the times."""
    command = ["scripts/bench", "--filter", args.filter, "--repeats", str(args.repeats)]
    command += ["--batch-mb", str(args.batch_mb)] if args.batch_mb else []
    command += ["--overlap"] * args.overlap + ["--keep"] * args.keep + sweep_option(args)
    sizes = {name: work.bytes for name, work in cases.items()}
    run = {"command": shlex.join(command), "runners": runners, "bytes": sizes}
    (args.results / "run.json").write_text(json.dumps(run))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=Path, required=True, help="folder of the programs")
    parser.add_argument("--results", type=Path, required=True, help="folder for their JSON")
    parser.add_argument("--filter", default="", help="pattern for group/op/type/shape")
    parser.add_argument("--run", nargs="*", choices=TITLES, help="default: all that are present")
    parser.add_argument("--keep", action="store_true", help="also show earlier runs' results")
    parser.add_argument("--sweep", type=int, metavar="SEED", help="rank cases drawn at random")
    parser.add_argument("--batch-mb", type=int, help="memory that a batch of calls touches")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--overlap", action="store_true", help="let independent launches overlap")
    args = parser.parse_args()

    cases = list_cases(args)
    usual = TITLES if args.sweep is None else SWEEP_RUNNERS
    runners = [r for r in usual if is_available(r, args)] if args.run is None else args.run
    args.results.mkdir(parents=True, exist_ok=True)
    failed = []
    with sm_clocks() as clocks:
        for runner in runners:
            (args.results / f"{runner}.json").unlink(missing_ok=True)
            try:
                measure(runner, cases, args)
            except (OSError, subprocess.CalledProcessError):
                failed.append(runner)

    files = {r: args.results / f"{r}.json" for r in (TITLES if args.keep else runners)}
    results = {runner: result for runner, file in files.items() if (result := read_result(file))}
    describe_run(cases, list(results), args)
    order = "may overlap" if args.overlap else "run in order"
    print(f"Medians of {args.repeats} batches, whose launches {order}. {args.threads} CPU threads.")
    if clocks:
        print(f"SM clock: {min(clocks)} to {max(clocks)} MHz.")
    print()
    for title in TABLES:
        print_comparison(title, cases, results)
    if failed:
        sys.exit(f"compare.py: these failed, in some cases or in all: {', '.join(failed)}")


if __name__ == "__main__":
    main()
