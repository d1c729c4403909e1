#!/usr/bin/env python3
"""Time a network of Stable Diffusion 1.5 at 512 x 512 in eager PyTorch and in tk-diffusion.

PyTorch runs on the CPU beside tk-diffusion's CPU, and on CUDA beside a GPU. It gets the faster of
its two memory formats, and cuDNN's search for algorithms. Neither side uses TF32.
"""

import re
import statistics
import tempfile
import time
from argparse import Namespace

import torch
from peer import CLASSES, STANDARD, STANDARD_INPUTS, argument_parser, forward, run_program


def pytorch_milliseconds(args: Namespace, place: str) -> float:
    dtype = torch.float16 if args.precision == "f16" else torch.float32
    with torch.device(place):
        model = CLASSES[args.network](**STANDARD[args.network]).to(dtype).eval()
        shapes = STANDARD_INPUTS[args.network]
        inputs = {key: torch.randn(shape, dtype=dtype) for key, shape in shapes.items()}

    def milliseconds() -> float:
        start = time.perf_counter()
        forward(model, inputs, 500)
        getattr(torch, place).synchronize()
        return (time.perf_counter() - start) * 1e3

    medians = []
    for order in (torch.contiguous_format, torch.channels_last):
        model.to(memory_format=order)
        inputs["latent"] = inputs["latent"].contiguous(memory_format=order)
        memory = ""
        if place == "cuda":
            milliseconds()  # The search takes memory of its own.
            torch.cuda.reset_peak_memory_stats()
        medians.append(statistics.median_low(milliseconds() for _ in range(args.runs)))
        if place == "cuda":
            working = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
            memory = f", working memory {working / 1e6:.1f} MB"
        print(f"PyTorch {torch.__version__} on {place}, {order}: {medians[-1]:.2f} ms{memory}")
    return min(medians)


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--runs", type=int, default=11)
    args = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False
    places = {device: "cpu" if device == "cpu" else "cuda" for device in args.devices}
    with torch.no_grad():
        theirs = {place: pytorch_milliseconds(args, place) for place in set(places.values())}
    for device, place in places.items():
        with tempfile.TemporaryDirectory() as folder:
            report = run_program(args, device, "--runs", args.runs, "--out", folder)
        ours = float(re.findall(r"time +([\d.]+) ms", report)[0])
        print(f"{device} takes {ours / theirs[place]:.2f} times as long as PyTorch on {place}\n")


if __name__ == "__main__":
    main()
