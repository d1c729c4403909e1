#!/usr/bin/env python3
"""Compile shaders/NAME.comp to validated SPIR-V in include/tensorkit/vk/spirv/NAME.hpp."""

import argparse
import shutil
import struct
import subprocess
import sys
import tempfile
import textwrap
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SHADERS = ROOT / "shaders"
HEADERS = ROOT / "include/tensorkit/vk/spirv"
# Other versions emit other words, so the committed headers would look stale.
GLSLANG_VERSION = "16.6.0"
# The one extension that needs Vulkan 1.3. Shaders that do not name it get 1.2.
NEEDS_VULKAN_1_3 = "GL_NV_cooperative_matrix2"

HEADER = """\
// Generated from shaders/{name}.comp by scripts/embed_shaders.py. Do not edit.
#pragma once

#include <cstdint>

#include <tensorkit/vk/shader.hpp>

// clang-format off
namespace tensorkit::vulkan::spirv {{

{arrays}
inline constexpr Shader {name}{{"{name}", {name}_plain_words, {name}_{narrow}_words}};

}}  // namespace tensorkit::vulkan::spirv
// clang-format on
"""


class ToolError(Exception):
    """A tool is missing or has rejected a shader."""


def run(*command: str | Path) -> str:
    """Run a tool and return its output."""
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise ToolError((result.stdout + result.stderr).strip())
    return result.stdout


@dataclass(frozen=True)
class Tools:
    """The shader compiler and the validator."""

    glslang: str
    spirv_val: str

    @staticmethod
    def find(prefix: Path | None) -> "Tools":
        """Find the tools in the prefix's bin folder, or with no prefix on PATH."""
        folder = prefix / "bin" if prefix else None
        glslang = shutil.which("glslang", path=folder)
        spirv_val = shutil.which("spirv-val", path=folder)
        if not glslang or not spirv_val or GLSLANG_VERSION not in run(glslang, "--version"):
            raise ToolError(
                f"glslang {GLSLANG_VERSION} and spirv-val are not in {folder or 'PATH'}; "
                "scripts/vulkan_tools installs them and prints the prefix to pass to --tools"
            )
        return Tools(glslang, spirv_val)

    def compile(self, name: str, *defines: str) -> bytes:
        """Compile and validate one shader. Optimizing is left to the driver."""
        source = SHADERS / f"{name}.comp"
        version = "1.3" if NEEDS_VULKAN_1_3 in source.read_text() else "1.2"
        target = ("--target-env", f"vulkan{version}")
        with tempfile.TemporaryDirectory() as folder:
            module = Path(folder) / f"{name}.spv"
            run(self.glslang, *target, "-g0", f"-I{SHADERS}", *defines, source, "-o", module)
            run(self.spirv_val, *target, module)
            return module.read_bytes()


def word_array(identifier: str, module: bytes) -> str:
    """Return the C++ definition of a module's words."""
    words = " ".join(f"{word}," for (word,) in struct.iter_unpack("=I", module))
    lines = textwrap.fill(words, width=112).replace(" ", "")
    return f"inline constexpr std::uint32_t {identifier}[] = {{\n{lines}\n}};\n"


def header_text(tools: Tools, name: str) -> str:
    """Return the header of one shader, with both of its variants."""
    plain = tools.compile(name)
    narrow = tools.compile(name, "-DNARROW_STORAGE")
    arrays = word_array(f"{name}_plain_words", plain)
    if narrow != plain:
        arrays += word_array(f"{name}_narrow_words", narrow)
    return HEADER.format(name=name, arrays=arrays, narrow="plain" if narrow == plain else "narrow")


def update(tools: Tools, name: str, *, check: bool) -> None:
    """Make one header agree with shaders/, or with `check` raise if it does not."""
    header = HEADERS / f"{name}.hpp"
    current = header.read_text() if header.exists() else None
    wanted = header_text(tools, name) if (SHADERS / f"{name}.comp").exists() else None
    if current is None and wanted is None:
        raise ToolError(f"shaders/{name}.comp does not exist")
    if current == wanted:
        return
    if check:
        fault = "is missing" if not current else "is stale" if wanted else "has no shader"
        raise ToolError(f"{header.relative_to(ROOT)} {fault}; run scripts/embed_shaders.py")
    if wanted is None:
        header.unlink()
    else:
        HEADERS.mkdir(parents=True, exist_ok=True)
        header.write_text(wanted)


def main() -> int:
    """Handle every shader asked for, and report all the faults."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", type=Path, help="shaders to handle (default: all)")
    parser.add_argument("--check", action="store_true", help="write nothing; fail if out of date")
    parser.add_argument("--tools", type=Path, help="prefix with bin/glslang and bin/spirv-val")
    args = parser.parse_args()
    try:
        tools = Tools.find(args.tools)
    except ToolError as error:
        sys.exit(str(error))

    files = args.names or [*SHADERS.glob("*.comp"), *HEADERS.glob("*.hpp")]
    status = 0
    for name in sorted({file.stem for file in files}):
        try:
            update(tools, name, check=args.check)
        except ToolError as error:
            print(f"{name}: {error}", file=sys.stderr)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
