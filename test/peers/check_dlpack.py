"""Passes a tensor from PyTorch to tensorkit and back, and checks that all share one memory."""

import argparse
import ctypes
import weakref

import numpy
import torch
from numpy.typing import NDArray

API = ctypes.pythonapi
API.PyCapsule_GetPointer.restype = ctypes.c_void_p
API.PyCapsule_New.restype = ctypes.py_object
# A capsule keeps the address of its name.
FRESH, USED = b"dltensor", b"used_dltensor"


def double_and_transpose(bridge: ctypes.CDLL, matrix: torch.Tensor) -> torch.Tensor:
    capsule = ctypes.py_object(torch.utils.dlpack.to_dlpack(matrix))
    bridge.double_and_transpose.restype = ctypes.c_void_p
    result = bridge.double_and_transpose(ctypes.c_void_p(API.PyCapsule_GetPointer(capsule, FRESH)))
    assert result, "tensorkit refused the tensor"
    API.PyCapsule_SetName(capsule, USED)
    return torch.from_dlpack(API.PyCapsule_New(ctypes.c_void_p(result), FRESH, None))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=["cpu", "cuda"])
    parser.add_argument("bridge", type=ctypes.CDLL, help="the library built from dlpack_bridge.cpp")
    args = parser.parse_args()
    if args.device == "cuda" and not torch.cuda.is_available():
        print("DLPack on cuda: skipped, with no device")
        return

    values: NDArray[numpy.float32] = numpy.arange(24, dtype=numpy.float32).reshape(4, 6)
    watched = weakref.ref(values)
    part = torch.from_numpy(values).to(args.device)[1:, 1::2]
    expected = 2 * part.T.cpu()
    result = double_and_transpose(args.bridge, part)
    assert result.data_ptr() == part.data_ptr()
    del values, part
    assert torch.equal(result.cpu(), expected)
    assert args.device != "cpu" or watched() is not None
    del result
    assert watched() is None
    print(f"DLPack on {args.device}: right")


if __name__ == "__main__":
    main()
