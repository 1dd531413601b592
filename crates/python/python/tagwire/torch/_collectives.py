"""PyTorch's collectives, under its names and with its arguments."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

import torch
import torch.distributed as dist
from torch import Tensor

from .._errors import Error
from .._group import Group
from .._native import Span
from .._request import Request
from ._tensors import Copies, joined, only, overlap, reduction, source, span
from ._work import Work, failure, seconds

Tensors: TypeAlias = list[Tensor]
Options: TypeAlias = Any
"""PyTorch has a class of options for each call."""
Started: TypeAlias = Work | None
"""`None` if the options said to wait, as from NCCL. A `Work` costs as much as a small call."""


class Call(NamedTuple):
    """One collective of ours. Without `out` it works in place."""

    kind: str
    data: Span | None
    out: Span | None = None
    op: str | None = None
    root: int = 0
    counts: tuple[Sequence[int] | None, Sequence[int] | None] | None = None


class Collectives:
    """Calls that only move elements move their bytes, so they take any dtype."""

    _ranks: Group
    _timeout: float

    def _run(self, calls: list[Call], outputs: Tensors, copies: Copies, opts: Options) -> Started:
        timeout = seconds(getattr(opts, "timeout", None), self._timeout)
        # A call that waits runs on this thread, which is cheaper and lets Ctrl-C through.
        waits, run = not getattr(opts, "asyncOp", True), self._ranks._group.run
        try:
            started = [run(*call, timeout, waits) for call in calls]
        except Error as error:
            raise failure(error) from error
        if waits:
            copies.finish()
            return None
        # The operations time out by themselves, and then say which rank was late.
        return Work([Request(self, it) for it in started], outputs, copies, timeout + 1)

    def barrier(self, opts: Options = None) -> Started:
        return self._run([Call("barrier", None)], [], Copies(), opts)

    def broadcast(self, tensors: Tensors | Tensor, opts: Options = None) -> Started:
        tensors, copies = _listed(tensors), Copies()
        root = opts if isinstance(opts, int) else getattr(opts, "rootRank", 0)
        data = source(only(tensors)) if root == self._ranks.rank else copies.target(only(tensors))
        return self._run([Call("broadcast", span(data), root=root)], tensors, copies, opts)

    def allreduce(self, tensors: Tensors | Tensor, opts: Options = None) -> Started:
        tensors = _listed(tensors)
        if only(tensors).is_sparse:
            return self._sum_sparse(tensors[0], opts)
        return self.allreduce_coalesced(tensors, opts)

    def allreduce_coalesced(self, tensors: Tensors, opts: Options = None) -> Started:
        copies, calls = Copies(), []
        for tensor in tensors:
            op, element = reduction(_op_of(opts), tensor)
            calls.append(Call("allreduce", span(copies.target(tensor), element), None, op))
        return self._run(calls, tensors, copies, opts)

    def _sum_sparse(self, tensor: Tensor, opts: Options) -> Started:
        """It waits, since the sizes of its later steps come from the first."""
        if _op_of(opts) != dist.ReduceOp.SUM:
            raise ValueError("a sparse tensor can only be summed")
        own, size = tensor.detach().coalesce(), self._ranks.size
        counts = torch.empty(size, dtype=torch.int64)
        waiting = SimpleNamespace(asyncOp=False, timeout=getattr(opts, "timeout", None))
        self.all_gather_single(counts, torch.tensor([own.values().size(0)]), waiting)

        def gathered(rows: Tensor) -> Tensor:
            parts = [rows.new_empty(count, *rows.shape[1:]) for count in counts.tolist()]
            self.allgather([parts], [rows], waiting)
            return torch.cat(parts)

        indices, values = gathered(own.indices().t()).t(), gathered(own.values())
        total = torch.sparse_coo_tensor(indices, values, own.shape, check_invariants=True)
        with torch.no_grad():
            tensor.copy_(total.coalesce())
        return self._run([], [tensor], Copies(), opts)

    def reduce(self, tensors: Tensors, opts: Options = None) -> Started:
        copies, (op, element) = Copies(), reduction(_op_of(opts), only(tensors))
        data, root = span(copies.target(tensors[0]), element), getattr(opts, "rootRank", 0)
        return self._run([Call("reduce", data, None, op, root)], tensors, copies, opts)

    def allgather(self, outputs: list[Tensors], tensors: Tensors, opts: Options = None) -> Started:
        return self._gather_all(outputs, [only(tensors)], opts)

    def allgather_coalesced(
        self, outputs: list[Tensors], tensors: Tensors, opts: Options = None
    ) -> Started:
        if any(len(of_rank) != len(tensors) for of_rank in outputs):
            raise ValueError("each rank's list of outputs must be as long as the list of inputs")
        return self._gather_all([list(it) for it in zip(*outputs, strict=True)], tensors, opts)

    def _gather_all(self, outputs: list[Tensors], tensors: Tensors, opts: Options) -> Started:
        copies, calls = Copies(), []
        for parts, tensor in zip(outputs, tensors, strict=True):
            counts = [part.nbytes for part in self._one_each(parts)]
            uneven = (counts, None) if len(set(counts)) > 1 else None
            out = span(copies.split_into(parts, tensor))
            calls.append(Call("allgather", span(source(tensor)), out, counts=uneven))
        return self._run(calls, [it for parts in outputs for it in parts], copies, opts)

    def all_gather_single(self, output: Tensor, tensor: Tensor, opts: Options = None) -> Started:
        return self.all_gather_single_coalesced([output], [tensor], opts)

    def all_gather_single_coalesced(
        self, outputs: Tensors, tensors: Tensors, opts: Options = None
    ) -> Started:
        copies, calls = Copies(), []
        for output, tensor in zip(outputs, tensors, strict=True):
            data, out = source(tensor), copies.target(output)
            is_in_place = data.data_ptr() == out.data_ptr() + self._ranks.rank * data.nbytes
            if is_in_place and out.nbytes == self._ranks.size * data.nbytes:
                calls.append(Call("allgather", span(out)))
            else:
                calls.append(Call("allgather", span(_apart(data, out)), span(out)))
        return self._run(calls, outputs, copies, opts)

    def gather(self, outputs: list[Tensors], tensors: Tensors, opts: Options = None) -> Started:
        copies, root, data = Copies(), getattr(opts, "rootRank", 0), source(only(tensors))
        parts = self._one_each(outputs[0]) if root == self._ranks.rank else []
        out = span(copies.split_into(parts, data)) if parts else None
        return self._run([Call("gather", span(data), out, root=root)], parts, copies, opts)

    def gather_single(self, output: Tensor, tensor: Tensor, opts: Options = None) -> Started:
        copies, root = Copies(), getattr(opts, "rootRank", 0)
        out = copies.target(output)
        data, is_root = span(_apart(source(tensor), out)), root == self._ranks.rank
        call = Call("gather", data, span(out) if is_root else None, root=root)
        return self._run([call], [output], copies, opts)

    def scatter(self, outputs: Tensors, tensors: list[Tensors], opts: Options = None) -> Started:
        copies, root = Copies(), getattr(opts, "rootRank", 0)
        data = span(joined(self._one_each(tensors[0]))) if root == self._ranks.rank else None
        call = Call("scatter", data, span(copies.target(only(outputs))), root=root)
        return self._run([call], outputs, copies, opts)

    def reduce_scatter(
        self, outputs: Tensors, tensors: list[Tensors], opts: Options = None
    ) -> Started:
        copies, calls = Copies(), []
        for output, parts in zip(outputs, tensors, strict=True):
            counts = [part.numel() for part in self._one_each(parts)]
            op, element = reduction(_op_of(opts), output)
            data, out = span(joined(parts), element), span(copies.target(output), element)
            calls.append(Call("reduce_scatter", data, out, op, counts=(counts, None)))
        return self._run(calls, outputs, copies, opts)

    def reduce_scatter_single(
        self, output: Tensor, tensor: Tensor, opts: Options = None
    ) -> Started:
        return self.reduce_scatter_single_coalesced([output], [tensor], opts)

    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, tensors: Tensors, opts: Options = None
    ) -> Started:
        copies, calls = Copies(), []
        for output, tensor in zip(outputs, tensors, strict=True):
            (op, element), out = reduction(_op_of(opts), tensor), copies.target(output)
            data = span(_apart(source(tensor), out), element)
            calls.append(Call("reduce_scatter", data, span(out, element), op))
        return self._run(calls, outputs, copies, opts)

    def alltoall(self, outputs: Tensors, tensors: Tensors, opts: Options = None) -> Started:
        copies, data = Copies(), joined(self._one_each(tensors))
        counts = [it.nbytes for it in tensors], [it.nbytes for it in self._one_each(outputs)]
        call = Call("alltoall", span(data), span(copies.split_into(outputs, data)), counts=counts)
        return self._run([call], outputs, copies, opts)

    def all_to_all_single(
        self,
        output: Tensor,
        tensor: Tensor,
        output_rows: list[int],
        rows: list[int],
        opts: Options = None,
    ) -> Started:
        copies = Copies()
        out = copies.target(output)
        counts = self._bytes_of(rows, tensor), self._bytes_of(output_rows, output)
        call = Call("alltoall", span(_apart(source(tensor), out)), span(out), counts=counts)
        return self._run([call], [output], copies, opts)

    def _bytes_of(self, rows: list[int], tensor: Tensor) -> list[int]:
        size, length = self._ranks.size, tensor.size(0)
        rows = rows or [length // size] * size
        if len(rows) != size or sum(rows) != length:
            raise ValueError(f"{length} rows cannot be split among {size} ranks as {rows}")
        return [count * (tensor.nbytes // max(length, 1)) for count in rows]

    def _one_each(self, tensors: Tensors) -> Tensors:
        if len(tensors) != self._ranks.size:
            raise ValueError(f"expected a tensor for each of {self._ranks.size} ranks")
        return tensors

    # Their older names.
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single


def _listed(tensors: Tensors | Tensor) -> Tensors:
    return [tensors] if isinstance(tensors, Tensor) else tensors


def _op_of(opts: Options) -> dist.ReduceOp.RedOpType:
    """A group's own methods also take the reduction in place of the options."""
    op = dist.ReduceOp.SUM if opts is None else getattr(opts, "reduceOp", opts)
    return getattr(op, "op", op)


def _apart(data: Tensor, out: Tensor) -> Tensor:
    return data.detach().clone() if overlap(data, out) else data
