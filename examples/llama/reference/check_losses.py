#!/usr/bin/env python3
"""Checks tk-llama's losses against those of transformers, or of PEFT, in f32.

f32 must be within 1e-3 for 20 steps, and 16 bits within 2% for all steps. The saved result is
opened by transformers or PEFT, and must give the next batch's loss within the same bounds.
"""

import argparse
import itertools
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
import transformers
from training import loss_of, make_optimizer, read_samples, run_program, update

TORCH_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def open_model(folder: Path, adapter: Path | None) -> torch.nn.Module:
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    if any(report.values()):
        raise SystemExit(f"{folder}: {report}")
    if adapter:
        from peft import PeftModel

        model = PeftModel.from_pretrained(model, adapter, is_trainable=True)
    return model.to(TORCH_DEVICE).train()


def compare(args: argparse.Namespace, folder: Path, scratch: Path) -> bool:
    shared = ("tokens", "batch", "seq", "lr", "accumulate", "warmup", "lora", "recompute")
    options = {name: getattr(args, name) for name in shared} | {"model": folder}
    samples = read_samples(args.tokens, args.seq, TORCH_DEVICE)
    rows = args.batch * args.accumulate

    def batch(done: int) -> torch.Tensor:
        return samples[torch.arange(done * rows, (done + 1) * rows) % len(samples)]

    def ours(device: str, precision: str, steps: int) -> tuple[Path, list[float]]:
        out = scratch / f"{device}-{precision}-{steps}"
        job = options | {"device": device, "precision": precision, "steps": steps}
        return out, [line["loss"] for line in run_program(args.program, out, job)[0]]

    def theirs(in_bf16: bool = False) -> list[float]:
        model = open_model(folder, ours(args.device[0], "f32", 0)[0] if args.lora else None)
        optimizer = make_optimizer(model, args.lr)
        losses = []
        for done in range(args.steps + 1):
            for group in optimizer.param_groups:
                group["lr"] = args.lr * min(1, (done + 1) / max(1, args.warmup))
            with torch.autocast(TORCH_DEVICE, torch.bfloat16, enabled=in_bf16):
                loss = loss_of(model, batch(done))
            update(model, optimizer, loss)
            losses.append(loss.item())
        return losses

    with ThreadPoolExecutor() as pool:
        runs = {
            (d, p): pool.submit(ours, d, p, min(args.steps, 20) if p == "f32" else args.steps)
            for d, p in itertools.product(args.device, args.precision)
        }
        expected = theirs()

    if "bf16" in args.precision:
        drift = max(abs(a - b) / b for a, b in zip(theirs(in_bf16=True), expected, strict=True))
        print(f"     {folder.name} PyTorch's own bf16: largest relative difference {drift:.1e}")

    passed = True
    for (device, precision), run in runs.items():
        out, losses = run.result()
        with torch.no_grad():
            saved = open_model(folder, out) if args.lora else open_model(out, None)
            losses.append(loss_of(saved, batch(len(losses))).item())
        pairs = list(zip(losses, expected, strict=False))
        errors = [abs(a - b) / (1 if precision == "f32" else b) for a, b in pairs]
        within = all(error <= (1e-3 if precision == "f32" else 0.02) for error in errors)
        passed &= within
        print(
            f"{'ok  ' if within else 'FAIL'} {folder.name} {device} {precision}: "
            f"{len(losses) - 1} steps, loss {losses[0]:.4f} to {losses[-1]:.4f}, largest "
            f"{'absolute' if precision == 'f32' else 'relative'} difference {max(errors):.1e}",
            flush=True,
        )
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, required=True, help="tk-llama")
    parser.add_argument("--model", type=Path, nargs="+", required=True)
    parser.add_argument("--tokens", type=Path, required=True)
    parser.add_argument("--device", nargs="+", default=["cpu"])
    parser.add_argument("--precision", nargs="+", default=["f32"])
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--seq", type=int, default=64)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--lr", type=float, default=1e-4)
    parser.add_argument("--accumulate", type=int, default=1)
    parser.add_argument("--warmup", type=int, default=0)
    parser.add_argument("--lora", type=int)
    parser.add_argument("--recompute", action="store_true")
    args = parser.parse_args()
    transformers.logging.disable_progress_bar()
    results = []
    for folder in args.model:
        with tempfile.TemporaryDirectory() as scratch:
            results.append(compare(args, folder, Path(scratch)))
    raise SystemExit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
