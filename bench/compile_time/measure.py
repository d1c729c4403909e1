#!/usr/bin/env python3
"""Prints how long five expressions take to compile with tensorkit and with Eigen::Array."""

import argparse
import os
import resource
import shlex
import statistics
import subprocess
from pathlib import Path

HERE = Path(__file__).resolve().parent


def cpu_seconds(command: list[str]) -> float:
    def used() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before = used()
    subprocess.run(command, check=True)
    return used() - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compiler", default=os.environ.get("CXX", "c++"))
    parser.add_argument("--flags", default="-O2 -DNDEBUG -march=native")
    parser.add_argument("--eigen", default="/usr/include/eigen3", help="Eigen's include folder")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()

    command = [args.compiler, "-std=c++20", *shlex.split(args.flags), "-c", "-o", os.devnull]
    command += ["-I", str(HERE.parents[1] / "include"), "-isystem", args.eigen]
    ours, theirs = (
        statistics.median(cpu_seconds([*command, str(HERE / file)]) for _ in range(args.repeats))
        for file in ("tensorkit.cpp", "eigen.cpp")
    )
    print(f"{args.compiler} {args.flags}, median CPU time of {args.repeats}:")
    print(f"tensorkit {ours:.2f} s, Eigen {theirs:.2f} s, ratio {ours / theirs:.2f}")


if __name__ == "__main__":
    main()
