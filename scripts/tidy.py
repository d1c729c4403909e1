#!/usr/bin/env python3
"""Run clang-tidy on C++ and CUDA files, with the flags of a CMake build. See scripts/lint."""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LIBRARY = ROOT / "include/tensorkit"
# Nearly all of clang-tidy's time goes into third-party headers, so a folder's sources are read as
# one. These are read alone, since they are programs of their own whose names would collide.
APART = ("bench/compile_time/*", "bench/peers/*", "test/package/windows.cpp", "test/unit/*host.cpp")
# They are meant not to compile.
MISTAKES = ROOT / "test/compile_errors"
GGML_PEER = ROOT / "bench/peers/ggml.cpp"
# Their headers must compile alone in every run. A thorough one checks all, which takes minutes.
PUBLIC_FOLDERS = (LIBRARY, LIBRARY / "io", LIBRARY / "interop")
HEADER_SUFFIXES = (".hpp", ".cuh")


def is_cuda(file: Path) -> bool:
    """Tell whether only a CUDA compiler can read the file."""
    return file.suffix in (".cu", ".cuh") or "cuda" in (file.stem, file.parent.name)


class Build:
    """The flags that a configured CMake build gives each file."""

    def __init__(self, folder: Path, scratch: Path) -> None:
        self.scratch = scratch
        cache = (folder / "CMakeCache.txt").read_text()
        toolkit = re.search("^CUDAToolkit_BIN_DIR:PATH=(.+)$", cache, re.MULTILINE)
        self.cuda_root = Path(toolkit[1]).parent if toolkit else None
        self.recorded: dict[Path, list[str]] = {}
        for entry in json.loads((folder / "compile_commands.json").read_text()):
            words = shlex.split(re.sub("-isystem[ =]", "-isystem", entry["command"]))
            self.recorded[Path(entry["file"])] = [
                word
                for word in words
                if word.startswith(("-D", "-I", "-isystem", "-march"))
                and not word.startswith("-DTENSORKIT_TEST_")
            ]
        every_flag = (flag for flags in self.recorded.values() for flag in flags)
        self.shared = [flag for flag in dict.fromkeys(every_flag) if not flag.startswith("-D")]
        # Clang 19 includes this header, which CUDA 13 no longer has.
        (scratch / "texture_fetch_functions.h").touch()

    def flags(self, file: Path) -> list[str]:
        """Return clang's flags for a file. A conformance test is read as the CPU's."""
        is_vulkan_test = file.parent == ROOT / "test/vk"
        backend = "CUDA" if is_cuda(file) else "VULKAN" if is_vulkan_test else "CPU"
        flags = ["-std=c++20", f"-DTENSORKIT_TEST_{backend}", *self.recorded.get(file, self.shared)]
        if not is_cuda(file):
            return [*flags, "-xc++"]
        return [
            *flags,
            "-xcuda",
            "--cuda-host-only",
            "--cuda-gpu-arch=sm_90",
            "-nocudalib",
            "-Wno-unknown-cuda-version",
            f"--cuda-path={self.cuda_root}",
            f"-isystem{self.cuda_root}/include/cccl",
            f"-idirafter{self.scratch}",
        ]

    def includer(self, files: list[Path]) -> str:
        """Write a source file that includes the given files, and return its path."""
        source = Path(tempfile.mkdtemp(dir=self.scratch)) / "includer.cpp"
        source.write_text("".join(f'#include "{file}"  // NOLINT\n' for file in files))
        return str(source)

    def tidy_command(self, files: list[Path]) -> list[str]:
        """Return the command that runs clang-tidy on the files, taken as one."""
        alone = len(files) == 1 and files[0].suffix not in HEADER_SUFFIXES
        source = str(files[0]) if alone else self.includer(files)
        config = f"--config-file={ROOT}/.clang-tidy"
        flags = dict.fromkeys(flag for file in files for flag in self.flags(file))
        return ["clang-tidy-19", "--quiet", config, source, "--", *flags]

    def parse_command(self, header: Path) -> list[str]:
        """Return the command that shows a header to compile alone."""
        return ["clang++-19", "-fsyntax-only", *self.flags(header), self.includer([header])]


def by_compiler(files: list[Path]) -> list[list[Path]]:
    """Group files by the compiler that reads them."""
    return [[file for file in files if is_cuda(file) == cuda] for cuda in (False, True)]


def commands_for(build: Build, files: list[Path]) -> list[list[str]]:
    """Return the commands that check the files, roughly the slowest first."""
    if build.cuda_root is None:
        print("There is no CUDA toolkit, so the CUDA files are not checked.")
        files = [file for file in files if not is_cuda(file)]
    if GGML_PEER in files and GGML_PEER not in build.recorded:
        print("ggml was not found, so its benchmark is not checked.")
        files = [file for file in files if file != GGML_PEER]
    headers = [file for file in files if file.is_relative_to(LIBRARY)]
    # The other headers are checked through the sources that include them.
    sources = [file for file in files if file.suffix not in HEADER_SUFFIXES]
    groups: dict[Path, list[Path]] = {}
    for file in sources:
        if file.parent != MISTAKES:
            groups.setdefault(file if any(map(file.match, APART)) else file.parent, []).append(file)
    largest_first = sorted([*groups.values(), headers], key=len, reverse=True)
    batches = [batch for group in largest_first for batch in by_compiler(group)]
    tidy = [build.tidy_command(batch) for batch in batches if batch]
    if "TENSORKIT_TEST_THOROUGH" not in os.environ:
        headers = [header for header in headers if header.parent in PUBLIC_FOLDERS]
    return tidy + [build.parse_command(header) for header in headers]


def passes(command: list[str]) -> bool:
    """Run a command, and show its output if it fails."""
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout + result.stderr, flush=True)
    return result.returncode == 0


def main() -> int:
    """Check every file, and report all the faults."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--build", type=Path, required=True, help="a configured build folder")
    parser.add_argument("--jobs", type=int, default=1)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(args.jobs) as pool:
        build = Build(args.build, Path(scratch))
        commands = commands_for(build, sorted(file.resolve() for file in args.files))
        results = list(pool.map(passes, commands))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
