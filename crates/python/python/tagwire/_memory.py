"""Finding the memory of objects that refuse the buffer protocol."""

import sys
from typing import Any, TypeAlias

from ._errors import InvalidInputError
from ._native import Span

Buffer: TypeAlias = Any
"""A NumPy array, a CPU tensor, or any object with the buffer protocol or DLPack."""

BFLOAT16 = "E"
"""`struct` has no code for it; this is the letter that ml_dtypes gives it."""

_DLPACK_CPU = 1


def adapt(value: Any, refusal: BaseException) -> Buffer:
    """An object with the buffer protocol that has `value`'s memory."""
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
    if torch and isinstance(value, torch.Tensor):
        return _of_tensor(torch, value)
    if numpy and isinstance(value, numpy.ndarray):
        return _of_array(value)
    if not isinstance(refusal, TypeError):
        raise refusal
    if hasattr(value, "__dlpack_device__") or hasattr(value, "__cuda_array_interface__"):
        return _of_dlpack(value)
    remedy = "encode it" if isinstance(value, str) else "use an array or bytes"
    name = type(value).__name__
    raise TypeError(f"a {name} is not a buffer; {remedy}, or a call that pickles")


def array_type() -> type | None:
    """NumPy's array, if the native half knows this version's layout."""
    numpy = sys.modules["numpy"]
    return type(numpy.empty(0)) if numpy.__version__.startswith(("1.", "2.")) else None


def hides_objects(value: Any) -> bool:
    """Whether the records of an array, or of a view of one, have room for references."""
    while isinstance(value, memoryview):
        value = value.obj
    return bool(getattr(getattr(value, "dtype", None), "hasobject", False))


def _of_tensor(torch: Any, tensor: Any) -> Buffer:
    if not tensor.is_cpu:
        raise _not_on_cpu(tensor.device)
    if tensor.layout is not torch.strided or not tensor.is_contiguous():
        raise InvalidInputError(
            "the tensor is not dense and contiguous; use a copy, as from `contiguous()`"
        )
    if tensor.requires_grad:
        tensor = tensor.detach()
    # Unlike DLPack, `numpy()` keeps `resize_` from freeing the memory.
    try:
        if tensor.dtype is torch.bfloat16:
            return _as_bfloat16(tensor.view(torch.int16).numpy())
        if tensor.itemsize == 1 and tensor.is_floating_point():
            return tensor.view(torch.uint8).numpy().view("V1")
        return tensor.numpy()
    except (RuntimeError, TypeError) as error:
        raise InvalidInputError(f"the tensor's memory is out of reach: {error}") from None


def _of_array(array: Any) -> Buffer:
    """For dates, and the types that other packages add to NumPy."""
    if array.dtype.hasobject:
        raise InvalidInputError("the array holds references; use a call that pickles")
    if array.dtype.name == "bfloat16" and array.flags.c_contiguous:
        return _as_bfloat16(array)
    return array.view(f"V{array.itemsize}")


def _as_bfloat16(array: Any) -> Buffer:
    address, is_read_only = array.__array_interface__["data"]
    return Span(array, address, array.nbytes, BFLOAT16, is_read_only)


def _of_dlpack(value: Any) -> Buffer:
    if hasattr(value, "__cuda_array_interface__"):
        raise _not_on_cpu("a GPU")
    kind = value.__dlpack_device__()[0]
    if kind != _DLPACK_CPU:
        raise _not_on_cpu(f"a device of DLPack's type {int(kind)}")
    import numpy

    return numpy.from_dlpack(value)


def _not_on_cpu(device: object) -> InvalidInputError:
    return InvalidInputError(f"the buffer is on {device}; copy it to the CPU first")
