"""Lending tensors to operations."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.distributed import ReduceOp

from .._memory import BFLOAT16
from .._native import Span

_FORMATS = {
    torch.bool: "?",
    torch.int8: "b",
    torch.uint8: "B",
    torch.int16: "h",
    torch.uint16: "H",
    torch.int32: "i",
    torch.uint32: "I",
    torch.int64: "q",
    torch.uint64: "Q",
    torch.float16: "e",
    torch.bfloat16: BFLOAT16,
    torch.float32: "f",
    torch.float64: "d",
    torch.complex64: "Zf",
    torch.complex128: "Zd",
}
# By number, since looking the enum up is slow.
_OPS = {
    ReduceOp.SUM.value: "sum",
    ReduceOp.AVG.value: "avg",
    ReduceOp.PRODUCT.value: "prod",
    ReduceOp.MIN.value: "min",
    ReduceOp.MAX.value: "max",
    ReduceOp.BAND.value: "and",
    ReduceOp.BOR.value: "or",
    ReduceOp.BXOR.value: "xor",
}
_ON_BOOLS = {"sum": "or", "max": "or", "prod": "and", "min": "and"}


def reduction(op: ReduceOp.RedOpType, tensor: Tensor) -> tuple[str, str]:
    """Our name for `op` on the tensor's elements, and their format."""
    name, element = _OPS.get(op.value), _FORMATS.get(tensor.dtype)
    if name is None or element is None:
        raise ValueError(f"tagwire cannot reduce {tensor.dtype} by {op.name}")
    return _ON_BOOLS.get(name, name) if element == "?" else name, element


def only(tensors: Sequence[Tensor]) -> Tensor:
    """PyTorch passes each tensor in a list, once meant for one from each device."""
    if len(tensors) != 1:
        raise ValueError(f"tagwire takes one tensor from each rank, not {len(tensors)}")
    return tensors[0]


def overlap(one: Tensor, other: Tensor) -> bool:
    """Whether two dense tensors share memory."""
    start, other_start = one.data_ptr(), other.data_ptr()
    return start < other_start + other.nbytes and other_start < start + one.nbytes


def span(tensor: Tensor, element: str = "B") -> Span:
    """A dense tensor's memory. Unlike `numpy()`, it leaves the storage resizable, as FSDP needs."""
    # The tensor may be given another storage meanwhile, as by `tensor.data = other`.
    return Span(tensor.untyped_storage(), tensor.data_ptr(), tensor.nbytes, element)


def _is_dense(tensor: Tensor) -> bool:
    if not tensor.is_cpu or tensor.layout is not torch.strided:
        raise ValueError(
            f"tagwire takes dense tensors on the CPU, not a {tensor.layout} one on "
            f"{tensor.device}; move it, or use a group with another backend"
        )
    if tensor.data_ptr() == 0 and tensor.numel() > 0:
        raise ValueError("the tensor has no memory of its own; pass its local data")
    return tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg())


def source(tensor: Tensor) -> Tensor:
    """The tensor, or a dense copy of it."""
    if _is_dense(tensor):
        return tensor
    return torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor.detach())


def joined(tensors: Sequence[Tensor]) -> Tensor:
    """A copy of the tensors' elements, end to end."""
    return torch.cat([source(tensor).detach().view(-1) for tensor in tensors])


class Copies:
    """Stands dense tensors in for a call's outputs, and fills those in at the end."""

    def __init__(self) -> None:
        self._steps: list[Callable[[], object]] = []

    def target(self, tensor: Tensor) -> Tensor:
        """The tensor, or a dense copy that goes back to it."""
        dense = source(tensor)
        if dense is not tensor:
            self._steps.append(lambda: tensor.detach().copy_(dense))
        return dense

    def split_into(self, tensors: Sequence[Tensor], like: Tensor) -> Tensor:
        """Room for the tensors' elements end to end, which then go to them."""
        if any(tensor.dtype != like.dtype for tensor in tensors):
            raise ValueError(f"every tensor of this call must be of {like.dtype}")
        sizes = [tensor.numel() for tensor in tensors]
        room = torch.empty(sum(sizes), dtype=like.dtype)

        def split() -> None:
            for tensor, part in zip(tensors, room.split(sizes), strict=True):
                tensor.detach().copy_(part.view(tensor.shape))

        self._steps.append(split)
        return room

    def finish(self) -> None:
        """Fills the outputs in, once."""
        while self._steps:
            self._steps.pop()()
