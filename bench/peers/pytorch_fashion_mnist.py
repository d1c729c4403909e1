"""The training of examples/fashion_mnist in PyTorch, for its epoch times.

On the CPU it runs eagerly. On CUDA the model is compiled, and the whole step, from choosing the
batch to the fused optimizer, is one CUDA graph. The host reads nothing within an epoch.
"""

import argparse
import gzip
import math
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn

FIRST_LR = 2e-3
IGNORED = -100


def read(folder: Path, part: str, device: str) -> tuple[Tensor, Tensor]:
    def values(name: str, header_bytes: int) -> Tensor:
        data = bytearray(gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes()))
        return torch.frombuffer(data, dtype=torch.uint8, offset=header_bytes).to(device)

    return values("images-idx3", 16).view(-1, 784), values("labels-idx1", 8).long()


def captured(step: Callable[[], None], state: Callable[[], list[Tensor]]) -> Callable[[], None]:
    """`step` as a CUDA graph. What warming it up does to `state()` is undone."""
    before = [tensor.detach().clone() for tensor in state()]
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        step()
    for i, tensor in enumerate(state()):  # The optimizer's state came into being meanwhile.
        tensor.detach().copy_(before[i] if i < len(before) else 0)
    replay: Callable[[], None] = graph.replay
    return replay


def train(device: str, epochs: int, batch: int, folder: Path) -> None:
    on_gpu = device == "cuda"
    pixels, labels = read(folder, "train", device)
    test_pixels, test_labels = read(folder, "t10k", device)
    torch.set_default_device(device)

    model = nn.Sequential(
        *(nn.Linear(784, 256), nn.RMSNorm(256, 1e-5), nn.SiLU()),
        *(nn.Linear(256, 256), nn.RMSNorm(256, 1e-5), nn.SiLU()),
        nn.Linear(256, 10),
    )
    lr, loss_sum, steps_done = torch.tensor(FIRST_LR), torch.tensor(0.0), torch.tensor([0])
    optimizer = torch.optim.AdamW(model.parameters(), lr, fused=True, capturable=on_gpu)
    batches = math.ceil(len(labels) / batch)
    epoch_rows = torch.zeros(batches, batch, dtype=torch.int64)
    epoch_labels = torch.full_like(epoch_rows, IGNORED)

    def logits(images: Tensor) -> Tensor:
        return model((images.float() - 73) / 90)

    def next_loss() -> Tensor:
        position = steps_done % batches
        images = pixels.index_select(0, epoch_rows.index_select(0, position)[0])
        loss = nn.functional.cross_entropy(
            logits(images), epoch_labels.index_select(0, position)[0]
        )
        loss_sum.add_(loss.detach())
        lr.copy_(FIRST_LR * (1 - steps_done[0] / (epochs * batches)))
        steps_done.add_(1)
        return loss

    forward = torch.compile(next_loss, fullgraph=True) if on_gpu else next_loss

    def step() -> None:
        optimizer.zero_grad()
        forward().backward()
        optimizer.step()

    def state() -> list[Tensor]:
        moments = [tensor for each in optimizer.state.values() for tensor in each.values()]
        return [steps_done, *model.parameters(), *moments]

    torch.set_default_device(None)  # It slows every op.
    run = captured(step, state) if on_gpu else step
    print(f"Training with PyTorch {torch.__version__} on {device}")
    for epoch in range(1, epochs + 1):
        start = time.perf_counter()
        order = torch.randperm(len(labels), device=device)
        epoch_rows.view(-1)[: len(order)] = order
        epoch_labels.view(-1)[: len(order)] = labels[order]
        loss_sum.zero_()
        for _ in range(batches):
            run()
        loss = loss_sum.item() / batches
        seconds = time.perf_counter() - start
        with torch.no_grad():
            accuracy = (logits(test_pixels).argmax(-1) == test_labels).float().mean().item()
        print(f"epoch {epoch}  loss {loss:.4f}  test accuracy {accuracy:.2%}  {seconds:.4f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--batch", type=int, default=128)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    args = parser.parse_args()
    torch.manual_seed(args.seed)
    train(args.device, args.epochs, args.batch, args.data)


if __name__ == "__main__":
    main()
