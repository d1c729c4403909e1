"""The ops of the table of cases, in PyTorch."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

aten = torch.ops.aten

EPS = 1e-5
CHAIN_LENGTH = 1000


@dataclass
class Inputs:
    """Draws operands for one case."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    device: str
    view: str

    def normal(self, *shape: int) -> Tensor:
        """Of the case's shape and view, unless given another shape."""
        if shape or self.view == "dense":
            return torch.randn(shape or self.shape, device=self.device).to(self.dtype)
        *batch, rows, width = self.shape
        if self.view == "sliced":
            return self.normal(*batch, rows, width + 1)[..., 1:]
        return self.normal(*batch, width, rows).mT

    def row(self) -> Tensor:
        return self.normal(self.shape[-1])

    def row_statistic(self) -> Tensor:
        """Stands for what a forward pass saved, which PyTorch's backward ops need."""
        values = torch.rand(self.shape[0], 1, device=self.device)
        return values if self.device == "cuda" else values.to(self.dtype)

    def labels(self) -> Tensor:
        return torch.randint(self.shape[1], self.shape[:1], device=self.device)

    def permutation(self) -> Tensor:
        return torch.randperm(self.shape[0], device=self.device)

    def parameters(self) -> list[Tensor]:
        """One tensor of the case's shape, or those of the Llama model that five extents give."""
        if len(self.shape) == 1:
            return [self.normal()]
        layers, width, kv_width, mlp_width, vocabulary = self.shape
        layer_rows = [1, width, kv_width] * 2 + [mlp_width] * 3
        return [self.normal(rows * width) for rows in [vocabulary, 1, *layer_rows * layers]]


@dataclass
class Op:
    operands: Callable[[Inputs], tuple[Any, ...]]
    eager: Callable[..., Any]
    formula: Callable[..., Any] | None = None
    """What to compile, where `eager` is a kernel that the compiler cannot see into."""
    compiles: bool = True
    f32_only: bool = False
    """PyTorch's optimizers take no 16-bit gradients for f32 weights."""
    ops_per_call: int = 1


def arrays(count: int) -> Callable[[Inputs], tuple[Tensor, ...]]:
    return lambda inputs: tuple(inputs.normal() for _ in range(count))


def rms_norm_back_formula(dy: Tensor, x: Tensor, _: Tensor, weight: Tensor | None = None) -> object:
    r = torch.rsqrt((x * x).mean(-1, keepdim=True) + EPS)
    scaled = dy if weight is None else dy * weight
    dx = r * (scaled - x * (r * r * (x * scaled).mean(-1, keepdim=True)))
    return dx if weight is None else (dx, (dy * x * r).sum(0))


def rms_norm_back(dy: Tensor, x: Tensor, r: Tensor, weight: Tensor | None = None) -> object:
    if not x.is_cuda:  # Only CUDA has a kernel for it.
        return rms_norm_back_formula(dy, x, r, weight)
    return aten._fused_rms_norm_backward(dy, x, x.shape[-1:], r, weight, [True, weight is not None])


def rope_operands(inputs: Inputs) -> tuple[Tensor, ...]:
    """PyTorch is given its tables of sines and cosines."""
    _, tokens, _, width = inputs.shape
    return inputs.normal(), *(inputs.normal(tokens, 1, width // 2) for _ in range(2))


def rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    low, high = x.chunk(2, -1)
    return torch.cat([low * cos - high * sin, high * cos + low * sin], -1)


@lru_cache(maxsize=1)
def shared_table(rows: int, width: int, device: str) -> Tensor:
    """One for all calls of a batch: a table each would not fit."""
    return torch.randn(rows, width, device=device)


def embedding_operands(inputs: Inputs) -> tuple[Tensor, ...]:
    tokens, width, rows = inputs.shape
    at = (rows ** torch.rand(tokens, device=inputs.device) - 1).long()
    return shared_table(rows, width, inputs.device), inputs.normal(tokens, width), at


def adamw_operands(inputs: Inputs) -> tuple[list[Tensor], ...]:
    w, g, m, v = (inputs.parameters() for _ in range(4))
    return w, g, m, [x.abs_() for x in v], [torch.tensor(10.0, device=inputs.device) for _ in w]


def adamw(*lists: list[Tensor]) -> None:
    *tensors, steps = lists
    torch._fused_adamw_(
        *tensors, [], steps, lr=1e-3, beta1=0.9, beta2=0.999, weight_decay=0.01, eps=1e-8,
        amsgrad=False, maximize=False,
    )  # fmt: skip


def adamw_formula(*lists: list[Tensor]) -> None:
    for w, g, m, v, _ in zip(*lists, strict=True):
        m.lerp_(g, 0.1)
        v.lerp_(g * g, 0.001)
        w.copy_(0.99999 * w - 1.5e-3 * m / (v.sqrt() * 10 + 1e-8))


def chain(x: Tensor, factor: Tensor) -> Tensor:
    for _ in range(CHAIN_LENGTH):
        x = x * factor
    return x


def cross_entropy_and_back(logits: Tensor, labels: Tensor) -> object:
    return torch.func.grad_and_value(lambda x: functional.cross_entropy(x, labels))(logits)


def layer_operands(names: str) -> Callable[[Inputs], tuple[Tensor, ...]]:
    """A linear layer's input x, output gradient d, weight w, and f32 weight gradient g."""

    def operands(inputs: Inputs) -> tuple[Tensor, ...]:
        tokens, width, outputs = inputs.shape
        shapes = {"x": (tokens, width), "d": (tokens, outputs)}
        drawn = (inputs.normal(*shapes.get(name, (outputs, width))) for name in names)
        return tuple(x.float() if name == "g" else x for name, x in zip(names, drawn, strict=True))

    return operands


def add_weight_gradient(dw: Tensor, dy: Tensor, x: Tensor) -> Tensor:
    if x.dtype == dw.dtype:
        return dw.addmm_(dy.T, x)
    if x.is_cuda:  # Only CUDA has a product whose result is wider than its factors.
        return torch.addmm(dw, dy.T, x, out_dtype=dw.dtype, out=dw)
    return dw.add_(dy.T @ x)


def attention_operands(inputs: Inputs, training: bool = False) -> tuple[Tensor, ...]:
    """q, k and v, and for training dy."""
    batch, tokens, heads, key_heads, width = inputs.shape
    counts = [heads, key_heads, key_heads] + [heads] * training
    return tuple(inputs.normal(batch, tokens, count, width).transpose(1, 2) for count in counts)


def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    grouped = q.shape != k.shape
    return functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=grouped)


def attention_and_back(q: Tensor, k: Tensor, v: Tensor, dy: Tensor) -> object:
    leaves = [x.detach().requires_grad_() for x in (q, k, v)]
    return torch.autograd.grad(attention(*leaves), leaves, dy)


CHAIN = Op(
    lambda i: (i.normal(), i.normal().fill_(1)), chain, compiles=False, ops_per_call=CHAIN_LENGTH
)

OPS = {
    "sub": Op(arrays(2), lambda a, b: a - b),
    "sub_row": Op(lambda i: (i.normal(), i.row()), lambda a, b: a - b),
    "sub_column": Op(lambda i: (i.normal(), i.normal(i.shape[0], 1)), lambda a, b: a - b),
    "copy": Op(arrays(1), lambda x: x.clone(memory_format=torch.contiguous_format)),
    "silu": Op(arrays(1), lambda x: functional.silu(x)),
    "silu_back": Op(arrays(2), lambda dy, x: aten.silu_backward(dy, x)),
    "fused_map": Op(arrays(4), lambda a, b, c, d: a * b + functional.silu(c) * d - 0.5 * a),
    "dropout": Op(arrays(1), lambda x: functional.dropout(x, 0.1)),
    "sum": Op(arrays(1), lambda x: x.sum()),
    "sum_rows": Op(arrays(1), lambda x: x.sum(-1)),
    "squared_error": Op(arrays(2), lambda a, b: (a - b).square().sum()),
    "argmax": Op(arrays(1), lambda x: x.argmax(-1)),
    "count_equal": Op(arrays(2), lambda a, b: (a == b).sum()),
    "rms_norm": Op(arrays(1), lambda x: functional.rms_norm(x, x.shape[-1:], eps=EPS)),
    "rms_norm_back": Op(
        lambda i: (i.normal(), i.normal(), i.row_statistic()), rms_norm_back, rms_norm_back_formula
    ),
    "rms_norm_back_weight": Op(
        lambda i: (i.normal(), i.normal(), i.row_statistic(), i.row()),
        rms_norm_back,
        rms_norm_back_formula,
    ),
    "layer_norm": Op(
        lambda i: (i.normal(), i.row(), i.row()),
        lambda x, weight, bias: functional.layer_norm(x, x.shape[-1:], weight, bias, EPS),
    ),
    "layer_norm_back": Op(
        lambda i: (i.normal(), i.normal(), i.row_statistic(), i.row_statistic(), i.row(), i.row()),
        lambda dy, x, *rest: aten.native_layer_norm_backward(
            dy, x, x.shape[-1:], *rest, [True] * 3
        ),
    ),
    "softmax": Op(arrays(1), lambda x: x.softmax(-1)),
    "softmax_back": Op(arrays(2), lambda dy, y: aten._softmax_backward_data(dy, y, -1, y.dtype)),
    "log_softmax": Op(arrays(1), lambda x: x.log_softmax(-1)),
    "cross_entropy": Op(
        lambda i: (i.normal(), i.labels()), lambda x, labels: functional.cross_entropy(x, labels)
    ),
    "cross_entropy_and_back": Op(lambda i: (i.normal(), i.labels()), cross_entropy_and_back),
    "repeat": Op(lambda i: (i.row(), i.shape[0]), lambda x, rows: x.repeat(rows, 1)),
    "repeat_back": Op(arrays(1), lambda dy: dy.sum(0)),
    "concat": Op(
        lambda i: tuple(i.normal(i.shape[0], i.shape[1] // 2) for _ in range(2)),
        lambda a, b: torch.cat([a, b], 1),
    ),
    "rope": Op(rope_operands, rope),
    "rope_back": Op(rope_operands, rope),  # the same with the sines negated
    "get_rows": Op(lambda i: (i.normal(), i.permutation()), lambda x, at: x.index_select(0, at)),
    "get_rows_back": Op(
        lambda i: (i.normal(), i.permutation()),
        lambda dy, at: aten.embedding_dense_backward(dy, at, len(at), -1, False),
    ),
    "get_rows_back_add": Op(
        embedding_operands,
        lambda sums, dy, at: sums.index_put_((at,), dy, accumulate=True),  # the deterministic form
        compiles=False,
        f32_only=True,
    ),
    "adamw": Op(adamw_operands, adamw, adamw_formula, f32_only=True),
    "adamw_model": Op(adamw_operands, adamw, compiles=False, f32_only=True),
    "sgd_model": Op(
        lambda i: (i.parameters(), i.parameters()),
        partial(torch._foreach_add_, alpha=-1e-3),
        compiles=False,
        f32_only=True,
    ),
    "gradient_norm_model": Op(
        lambda i: (i.parameters(),), torch.nn.utils.get_total_norm, compiles=False
    ),
    "matmul": Op(layer_operands("xw"), functional.linear, compiles=False),
    "matmul_input_gradient": Op(layer_operands("dw"), torch.mm, compiles=False),
    "matmul_weight_gradient": Op(layer_operands("gdx"), add_weight_gradient, compiles=False),
    "attention": Op(attention_operands, attention, compiles=False),
    "attention_and_back": Op(
        partial(attention_operands, training=True), attention_and_back, compiles=False
    ),
    "eager_chain": CHAIN,
    "replayed_chain": CHAIN,
}


def image_ops(order: torch.memory_format) -> dict[str, Op]:
    def image(inputs: Inputs, divisor: int = 1) -> Tensor:
        images, channels, height, width = inputs.shape
        values = inputs.normal(images, channels, height // divisor, width // divisor)
        return values.contiguous(memory_format=order)

    def norm_back_operands(inputs: Inputs) -> tuple[Any, ...]:
        """PyTorch is given the statistics that its forward pass saves."""
        x, weight = image(inputs), inputs.normal(inputs.shape[1])
        # Its CUDA kernels take contiguous images alone, so the copies are part of the call.
        sizes = *x.shape[:2], x[0, 0].numel(), 32
        _, mean, r = aten.native_group_norm(x.contiguous(), weight, weight, *sizes, EPS)
        return image(inputs), x, mean, r, weight, *sizes

    def norm_back(dy: Tensor, x: Tensor, *rest: object) -> object:
        pair = (dy.contiguous(), x.contiguous()) if x.is_cuda else (dy, x)
        return aten.native_group_norm_backward(*pair, *rest, [True] * 3)

    def max_pool_and_back(dy: Tensor, x: Tensor) -> object:
        y, winners = aten.max_pool2d_with_indices(x, 3, 2, 1)
        return y, aten.max_pool2d_with_indices_backward(dy, x, 3, 2, 1, 1, False, winners)

    return {
        "group_norm": Op(
            lambda i: (image(i), i.normal(i.shape[1]), i.normal(i.shape[1])),
            lambda x, weight, bias: functional.group_norm(x, 32, weight, bias, EPS),
        ),
        "group_norm_back": Op(norm_back_operands, norm_back),
        "max_pool2d": Op(lambda i: (image(i),), lambda x: functional.max_pool2d(x, 3, 2, 1)),
        "max_pool2d_and_back": Op(lambda i: (image(i, 2), image(i)), max_pool_and_back),
        "avg_pool2d": Op(lambda i: (image(i),), lambda x: functional.avg_pool2d(x, 2)),
        "avg_pool2d_back": Op(
            lambda i: (image(i, 2), image(i)),
            lambda dy, x: aten.avg_pool2d_backward(dy, x, 2, 2, 0, False, True, None),
        ),
        "upsample_nearest": Op(
            lambda i: (image(i, 2),), lambda x: functional.interpolate(x, scale_factor=2)
        ),
        "upsample_nearest_back": Op(
            lambda i: (image(i), i.shape),
            lambda dy, shape: aten.upsample_nearest2d_backward(
                dy, shape[2:], (*shape[:2], shape[2] // 2, shape[3] // 2)
            ),
        ),
    }


OPS |= image_ops(torch.contiguous_format)
OPS |= {f"{name}_channels_last": op for name, op in image_ops(torch.channels_last).items()}


def conv_op(result: str, order: torch.memory_format, tf32: bool = False) -> Op:
    """A convolution's result "y", or the gradient of its "x" or its "w"."""

    def operands(inputs: Inputs) -> tuple[Any, ...]:
        images, channels, side, outputs, window, stride, groups = inputs.shape
        padding = window // 2
        y_side = (side + 2 * padding - window) // stride + 1
        shapes = [(images, channels, side, side), (outputs, channels // groups, window, window)]
        shapes += [(images, outputs, y_side, y_side)] * (result != "y")
        drawn = (inputs.normal(*shape).contiguous(memory_format=order) for shape in shapes)
        return ([stride] * 2, [padding] * 2, [1, 1], False, [0, 0], groups), *drawn

    def run(options: tuple[Any, ...], x: Tensor, w: Tensor, dy: Tensor | None = None) -> object:
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = tf32
        if dy is None:
            return torch.convolution(x, w, None, *options)
        wanted = [result == "x", result == "w", False]
        return aten.convolution_backward(dy, x, w, None, *options, wanted)

    return Op(operands, run, compiles=False)


for name, result in {"conv2d": "y", "conv2d_back": "x", "conv2d_weight_back": "w"}.items():
    OPS[name] = conv_op(result, torch.contiguous_format)
    OPS[f"{name}_channels_last"] = conv_op(result, torch.channels_last)
OPS["conv2d_tf32_channels_last"] = conv_op("y", torch.channels_last, tf32=True)
