"""Runs tk-diffusion as a user does, with no PyTorch: program_test.py PROGRAM DEVICE."""

import functools
import json
import re
import struct
import subprocess
import sys
import tempfile
import unittest
import zlib
from pathlib import Path
from xml.etree import ElementTree

from small_networks import RECORD, TIMESTEP, values

PROGRAM, DEVICE = Path(sys.argv[1]).resolve(), sys.argv[2]
RECORDS = json.loads(RECORD.read_text())
WEIGHTS = "diffusion_pytorch_model"
OLD_NAMES = {"to_q": "query", "to_k": "key", "to_v": "value", "to_out.0": "proj_attn"}
SKIPPED = 77

Tensors = dict[str, tuple[list[int], list[float]]]

cpu_only = unittest.skipUnless(DEVICE == "cpu", "the device plays no part")


def made(shapes: dict[str, list[int]]) -> Tensors:
    return {name: (shape, values(name, shape)) for name, shape in shapes.items()}


def save(path: Path, tensors: Tensors, dtype: str = "F32") -> None:
    header, data = {}, b""
    for name, (shape, numbers) in tensors.items():
        begin = len(data)
        data += struct.pack(f"<{len(numbers)}{'e' if dtype == 'F16' else 'f'}", *numbers)
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [begin, len(data)]}
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def png_rows(path: Path) -> list[list[int]]:
    """Of an 8-bit RGB image."""
    data, packed, at = path.read_bytes(), b"", 8
    while at < len(data):
        size, kind = struct.unpack_from(">I4s", data, at)
        packed += data[at + 8 : at + 8 + size] if kind == b"IDAT" else b""
        at += size + 12
    width = 3 * struct.unpack_from(">I", data, 16)[0]
    lines = zlib.decompress(packed)
    rows = [[0] * (3 + width)]
    for start in range(0, len(lines), 1 + width):
        row = [0] * 3
        for byte in lines[start + 1 : start + 1 + width]:
            left, up, corner = row[-3], rows[-1][len(row)], rows[-1][len(row) - 3]
            nearest = min(
                (abs(left + up - corner - n), i) for i, n in enumerate((left, up, corner))
            )
            guesses = [0, left, up, (left + up) // 2, (left, up, corner)[nearest[1]]]
            row.append((byte + guesses[lines[start]]) % 256)
        rows.append(row)
    return [row[3:] for row in rows[1:]]


def run(folder: Path, *options: object) -> subprocess.CompletedProcess[str]:
    command = [PROGRAM, "--device", DEVICE, "--out", folder, *options]
    return subprocess.run(list(map(str, command)), capture_output=True, text=True)


@functools.cache
def least_plan() -> subprocess.CompletedProcess[str]:
    with tempfile.TemporaryDirectory() as folder:
        return run(Path(folder), "vae", "--size", 8, "--runs", 0)


def is_software() -> bool:
    """A software driver is slow to compile shaders, and so gets fewer cases."""
    return "llvmpipe" in least_plan().stdout


class Program(unittest.TestCase):
    def setUp(self) -> None:
        """Lays out a pipeline's folder."""
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)
        for network, record in RECORDS.items():
            (self.folder / network).mkdir()
            self.configure(network)
            save(self.folder / network / f"{WEIGHTS}.safetensors", made(record["weights"]))
            save(self.folder / f"{network}-input", made(record["inputs"]))

    def configure(self, network: str, **changes: object) -> None:
        config = RECORDS[network]["config"] | changes
        (self.folder / network / "config.json").write_text(json.dumps(config))

    def run_small(self, network: str, *options: object) -> subprocess.CompletedProcess[str]:
        files = ["--model", self.folder, "--input", self.folder / f"{network}-input"]
        return run(self.folder, network, *files, "--timestep", TIMESTEP, *options)

    def expect_match(self, network: str, bound: float, *options: object) -> None:
        outcome = self.run_small(network, *options)
        self.assertEqual(outcome.returncode, 0, outcome.stderr)
        self.assertIn(f"to {RECORDS[network]['shape']}", outcome.stdout)
        expected = RECORDS[network]["result"]
        data = (self.folder / f"{network}.safetensors").read_bytes()
        actual = struct.unpack(f"<{len(expected)}f", data[-4 * len(expected) :])
        worst = max(abs(a - e) for a, e in zip(actual, expected, strict=True))
        self.assertLess(worst / max(map(abs, expected)), bound)

    def expect_refusal(self, network: str, cause: str) -> None:
        outcome = self.run_small(network)
        self.assertEqual(outcome.returncode, 1)
        self.assertIn(cause, outcome.stderr)

    def test_both_networks_match_diffusers(self) -> None:
        for network in RECORDS:
            self.expect_match(network, 1e-4, "--runs", 2)

    def test_f16_is_near(self) -> None:
        for network in ["vae"] if is_software() else RECORDS:
            self.expect_match(network, 1e-2, "--precision", "f16")

    def test_full_size_plans_keep_to_their_memory(self) -> None:
        limits = {("vae", "f32"): 750, ("vae", "f16"): 375}
        if not is_software():
            limits |= {("unet", "f32"): 140, ("unet", "f16"): 70}
        for (network, precision), limit in limits.items():
            outcome = run(self.folder, network, "--precision", precision, "--runs", 0)
            pattern = r"working +([\d.]+) MB.*\nplanned +([\d.]+) MB, ([\d.]+) times"
            working, planned, waste = map(float, re.findall(pattern, outcome.stdout)[0])
            self.assertTrue(limit / 3 < planned <= working <= limit, outcome.stdout)
            self.assertLessEqual(waste, 1.02, outcome.stdout)
            drawing = ElementTree.parse(self.folder / f"{network}-plan.svg")
            self.assertGreater(len(drawing.findall(".//{*}rect")), 100)

    @cpu_only
    def test_the_png_shows_the_result(self) -> None:
        self.expect_match("vae", 1e-4)
        images, _, height, width = RECORDS["vae"]["shape"]
        rows = png_rows(self.folder / "vae.png")
        self.assertEqual((len(rows), len(rows[0])), (images * height, 3 * width))
        for i, value in enumerate(RECORDS["vae"]["result"]):
            plane, y, x = i // (height * width), i // width % height, i % width
            shade = min(max(value / 2 + 0.5, 0), 1) * 255
            self.assertAlmostEqual(
                rows[plane // 3 * height + y][3 * x + plane % 3], shade, delta=0.6
            )

    @cpu_only
    def test_old_names_and_the_fp16_variant_open(self) -> None:
        weights = made(RECORDS["vae"]["weights"])
        for new, old in OLD_NAMES.items():
            weights = {name.replace(new, old): tensor for name, tensor in weights.items()}
        (self.folder / f"vae/{WEIGHTS}.safetensors").unlink()
        self.expect_refusal("vae", f"no {WEIGHTS}.safetensors")
        save(self.folder / f"vae/{WEIGHTS}.fp16.safetensors", weights, "F16")
        self.expect_match("vae", 1e-4)

    @cpu_only
    def test_leading_zeros_do_not_mean_octal(self) -> None:
        counts = ["--size", "010", "--runs", "010", "--seed", "09"]
        outcome = run(self.folder, "vae", "--model", self.folder, *counts)
        self.assertRegex(outcome.stdout, r"(?s)to \[1, 3, 10, 10\].*the median of 10\n")

    @cpu_only
    def test_a_config_is_refused_by_its_field(self) -> None:
        cases: list[tuple[str, str, object]] = [
            ("vae", "_class_name", "UNet2DConditionModel"),
            ("vae", "act_fn", "gelu"),
            ("vae", "shift_factor", 0.1),
            ("vae", "up_block_types", ["UpDecoderBlock2D"]),
            ("vae", "norm_num_groups", 3),
            ("vae", "block_out_channels", [8, "16"]),
            ("unet", "addition_embed_type", "text_time"),
            ("unet", "transformer_layers_per_block", [1, 2]),
            ("unet", "mid_block_type", None),
            ("unet", "flip_sin_to_cos", None),
            ("unet", "down_block_types", ["AttnDownBlock2D", "DownBlock2D"]),
            ("unet", "attention_head_dim", 3),
        ]
        for network, field, value in cases:
            self.configure(network, **{field: value})
            self.expect_refusal(network, f"config.json: {field} is ")

    @cpu_only
    def test_weights_and_inputs_that_do_not_fit_are_refused(self) -> None:
        self.configure("unet", layers_per_block=2)
        self.expect_refusal("unet", "down_blocks.0.resnets.1.norm1.weight is missing")
        self.configure("unet", up_block_types=["UpBlock2D"] * 2)
        self.expect_refusal("unet", "no tensor up_blocks.1.attentions.0.")
        self.configure("vae", out_channels=1)
        self.expect_refusal("vae", "conv_out.weight has shape [3, 8, 3, 3], not [1, 8, 3, 3]")
        self.configure("vae", latent_channels=5)
        self.expect_refusal("vae", "latent has shape [2, 4, 3, 4], but must be [N, 5, H, W]")
        self.assertIn("--input: ", run(self.folder, "vae", "--runs", 0, "--input", "").stderr)


if __name__ == "__main__":
    if re.search(r"no \w+ device", least_plan().stderr):
        sys.exit(SKIPPED)
    unittest.main(argv=sys.argv[:1])
