"""What PyTorch gives for the cases of run_ops.cpp. Parameters are named as its operands are."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Op = Callable[..., Any]


def gradients(forward: Op, *names: str) -> Op:
    """The backward op of `forward` by autograd, for those of the named operands that it gets."""

    def backward(dy: Tensor | None = None, **operands: Tensor) -> object:
        leaves = [operands[name].requires_grad_() for name in names if name in operands]
        return torch.autograd.grad(forward(**operands), leaves, dy)

    return backward


def of_a(function: Op) -> Op:
    return lambda a, b: function(a)


def of_b(function: Op) -> Op:
    return lambda a, b: function(b.expand_as(a))


def of_both(function: Op) -> Op:
    return lambda a, b: function(a, b)


def divide(a: Tensor, b: Tensor) -> Tensor:
    return torch.div(a, b, rounding_mode=None if a.is_floating_point() else "trunc")


def rms_norm(x: Tensor, eps: float, weight: Tensor | None = None) -> Tensor:
    return functional.rms_norm(x, x.shape[-1:], weight, eps)


def layer_norm(
    x: Tensor, eps: float, weight: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    return functional.layer_norm(x, x.shape[-1:], weight, bias, eps)


def layer_norm_back(**operands: Tensor) -> object:
    if "weight" in operands:
        operands["bias"] = torch.zeros_like(operands["weight"])
    return gradients(layer_norm, "x", "weight", "bias")(**operands)


def softmax(x: Tensor) -> Tensor:
    return x.softmax(-1)


def visible(queries: int, keys: int) -> Tensor:
    """A causal mask that lines the last query up with the last key."""
    return torch.ones(queries, keys, dtype=torch.bool).tril(keys - queries)


def causal_softmax(x: Tensor, mask: Tensor, scale: float) -> Tensor:
    return softmax((scale * x + mask).where(visible(*x.shape[-2:]), -torch.inf))


def cross_entropy(x: Tensor, labels: Tensor) -> Tensor:
    return functional.cross_entropy(x.flatten(0, 2), labels.flatten(0, 2))


def cross_entropy_in_place(x: Tensor, labels: Tensor) -> object:
    return cross_entropy(x, labels), *gradients(cross_entropy, "x")(x=x, labels=labels)


def get_rows(table: Tensor, indices: Tensor) -> Tensor:
    return functional.embedding(indices, table)


def get_rows_back(dy: Tensor, indices: Tensor, rows: float) -> object:
    table = dy.new_zeros(int(rows), dy.shape[-1])
    return gradients(get_rows, "table")(dy, table=table, indices=indices)


def repeat(x: Tensor) -> Tensor:
    return x.tile(2, 2, 5, 7)


def rope(x: Tensor, positions: Tensor) -> Tensor:
    """As Llama has it."""
    pairs = x.shape[-1] // 2
    angles = positions[:, None, None] * 10000 ** -(torch.arange(pairs).double() / pairs)
    turned = torch.complex(*x.chunk(2, -1)) * torch.polar(torch.ones_like(angles), angles)
    return torch.cat([turned.real, turned.imag], -1)


def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    mask = visible(q.shape[2], k.shape[2])
    return functional.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True).transpose(1, 2)


def group_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    return functional.group_norm(x, 2, weight, bias, eps)


def group_norm_back(**operands: Tensor) -> object:
    bias = torch.zeros_like(operands["weight"])
    return gradients(group_norm, "x", "weight", "bias")(bias=bias, **operands)


def pool(function: Op) -> Op:
    return lambda x, kernel, stride=2, padding=0: function(x, *map(int, (kernel, stride, padding)))


def avg_pool2d_back(dy: Tensor, **options: float) -> object:
    return gradients(pool(functional.avg_pool2d), "x")(dy, x=upsample(dy), **options)


def upsample(x: Tensor) -> Tensor:
    return functional.interpolate(x, scale_factor=2, mode="nearest")


def conv2d(x: Tensor, w: Tensor, bias: Tensor | None = None) -> Tensor:
    return functional.conv2d(x, w, bias, stride=(2, 1), padding=1, groups=2)


def conv2d_weight_back_add(target: Tensor, dy: Tensor, x: Tensor) -> object:
    return target + gradients(conv2d, "w")(dy, x=x, w=target.clone())[0]


def adamw_step(w: Tensor, g: Tensor, m: Tensor, v: Tensor, lr: float, step: float) -> object:
    w.grad = g
    optimizer = torch.optim.AdamW([w], lr)
    optimizer.state[w] = {"step": torch.tensor(step - 1.0), "exp_avg": m, "exp_avg_sq": v}
    optimizer.step()
    return w, m, v


def sgd_step(w: Tensor, g: Tensor, **options: float) -> Tensor:
    w.grad = g
    torch.optim.SGD([w], **options).step()
    return w


BINARY: dict[str, Op] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "/": divide, "%": torch.fmod,
    "==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le,
    ">": operator.gt, ">=": operator.ge, "<<": operator.lshift, ">>": operator.rshift,
    "&": operator.and_, "|": operator.or_, "^": operator.xor,
    "min": torch.minimum, "max": torch.maximum,
}  # fmt: skip
ON_ANY = ["abs", "relu", "floor", "round", "exp", "expm1", "erf", "sin", "cos", "tanh", "sigmoid"]
ON_POSITIVE = ["log", "log1p", "sqrt", "rsqrt"]

OPS: dict[str, Op] = {
    **{name: of_both(function) for name, function in BINARY.items()},
    **{name: of_a(getattr(torch, name)) for name in ON_ANY},
    **{name: of_b(getattr(torch, name)) for name in ON_POSITIVE},
    "~": of_a(operator.invert),
    "gelu": of_a(functional.gelu),
    "silu": of_a(functional.silu),
    "silu_back": lambda a, b: gradients(of_a(functional.silu), "a")(b.expand_as(a), a=a, b=b),
    "pow": lambda a, b: b**a,
    "where": lambda a, b: torch.where(a > b, b, -a),
    "full": lambda value: torch.full((5,), value),
    "arange": lambda count: torch.arange(count),
    "cast": lambda x: x.float(),
    "sum": lambda x: x.sum(),
    "mean": lambda x: x.double().mean(),
    "amax": lambda x: x.amax(0),
    "amin": lambda x: x.amin(0),
    "argmax": lambda x: x.argmax(-1),
    "count_equal": lambda a, b: (a == b).sum(),
    "rms_norm": rms_norm,
    "rms_norm_back": gradients(rms_norm, "x", "weight"),
    "layer_norm": layer_norm,
    "layer_norm_back": layer_norm_back,
    "softmax": softmax,
    "softmax, causal and masked": causal_softmax,
    "softmax_back": gradients(softmax, "x"),
    "log_softmax": lambda x: x.log_softmax(-1),
    "log_softmax_back": lambda dy, y: torch._log_softmax_backward_data(dy, y, -1, y.dtype),
    "cross_entropy": cross_entropy,
    "cross_entropy_back": gradients(cross_entropy, "x"),
    "cross_entropy_in_place": cross_entropy_in_place,
    "get_rows": get_rows,
    "get_rows, batched": lambda x, indices: x.take_along_dim(indices[..., None], 2),
    "get_rows_back": get_rows_back,
    "get_rows_back_add": lambda target, dy, indices: target.index_put((indices,), dy, True),
    "repeat": repeat,
    "repeat_back": lambda dy: gradients(repeat, "x")(dy.double(), x=torch.zeros(3, 1, 10).double()),
    "concat": lambda a, b: torch.cat([a, b], -1),
    "rope": rope,
    "rope_back": lambda dy, positions: gradients(rope, "x")(dy, x=dy.clone(), positions=positions),
    "matmul": lambda a, b, bias: a @ b + bias,
    "matmul_add": lambda target, a, b: target + a @ b,
    "conv2d": conv2d,
    "conv2d_back": gradients(conv2d, "x"),
    "conv2d_weight_back": gradients(conv2d, "w"),
    "conv2d_weight_back_add": conv2d_weight_back_add,
    "attention": attention,
    "attention_back": gradients(attention, "q", "k", "v"),
    "group_norm": group_norm,
    "group_norm_back": group_norm_back,
    "max_pool2d": pool(functional.max_pool2d),
    "max_pool2d_back": gradients(pool(functional.max_pool2d), "x"),
    "avg_pool2d": pool(functional.avg_pool2d),
    "avg_pool2d_back": avg_pool2d_back,
    "upsample_nearest": upsample,
    "upsample_nearest_back": lambda dy: gradients(upsample, "x")(dy, x=dy[..., ::2, ::2].clone()),
    "adamw_step": adamw_step,
    "sgd_step": sgd_step,
    "global_norm": lambda g, h: torch.nn.utils.get_total_norm([g, h]),
}
