"""What ggml's CPU back end gives, in f32, for the cases of run_ops.cpp that it defines."""

import ctypes
from collections.abc import Callable
from ctypes import c_bool, c_float, c_int, c_int64, c_size_t, c_void_p
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

F32, I32 = 0, 26  # enum ggml_type
ROPE_MODES = {"normal": 0, "neox": 2, "multi": 8, "interleaved": 40, "vision": 24}


class InitParameters(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


class Ggml:
    def __init__(self, cpu_library: Path) -> None:
        self.library = ctypes.CDLL(str(cpu_library))
        self.context = self.call("init", InitParameters(1 << 28, None, False))

    def call(self, name: str, *arguments: object) -> c_void_p:
        function = getattr(self.library, f"ggml_{name}")
        function.restype = c_void_p
        return c_void_p(function(*arguments))

    def tensor(self, values: Tensor) -> c_void_p:
        real = values.is_floating_point()
        stored = values.to(torch.float32 if real else torch.int32).contiguous()
        extents = (c_int64 * stored.ndim)(*reversed(stored.shape))
        tensor = self.call("new_tensor", self.context, F32 if real else I32, stored.ndim, extents)
        ctypes.memmove(self.call("get_data", tensor), stored.data_ptr(), stored.nbytes)
        return tensor

    def run(self, op: str, shape: tuple[int, ...], *arguments: object) -> Tensor:
        """Calls ggml_<op>, whose result has this shape."""
        converted = (
            self.tensor(x) if isinstance(x, Tensor) else c_float(x) if isinstance(x, float) else x
            for x in arguments
        )
        node = self.call(op, self.context, *converted)
        graph = self.call("new_graph", self.context)
        self.call("build_forward_expand", graph, node)
        self.call("graph_compute_with_ctx", self.context, graph, 1)
        result = torch.empty(shape)
        ctypes.memmove(result.data_ptr(), self.call("get_data", node), result.nbytes)
        return result

    def rope(
        self, op: str, mode: int, x: Tensor, positions: Tensor, factors: Tensor, **o: float
    ) -> Tensor:
        sections = (c_int * 4)(*(int(o[f"s{row}"]) for row in range(4)))
        return self.run(
            op, x.shape, x, positions.flatten(), factors, int(o["dims"]), sections, mode,
            int(o["original_context"]), o["freq_base"], o["freq_scale"], o["ext_factor"],
            o["attn_factor"], 32.0, 1.0,
        )  # fmt: skip

    def ops(self) -> dict[str, Callable[..., Any]]:
        tile, whole = (3, 1, 10), (2, 6, 5, 70)
        return {
            "repeat": lambda x: self.run("repeat", whole, x.float(), torch.empty(whole)),
            "repeat_back": lambda dy: self.run("repeat_back", tile, dy.float(), torch.empty(tile)),
            "softmax, ALiBi": lambda x, mask, scale, max_bias: self.run(
                "soft_max_ext", x.shape, x, mask, scale, max_bias
            ),
            **{
                f"rope{direction}, {name}": partial(self.rope, f"rope_multi{direction}", mode)
                for name, mode in ROPE_MODES.items()
                for direction in ("", "_back")
            },
        }
