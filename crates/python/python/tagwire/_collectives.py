"""The collectives of a job or a group."""

import array
import itertools
from collections.abc import Sequence
from typing import Any, TypeAlias

from . import _native, _pickling
from ._memory import Buffer
from ._request import Request

Counts: TypeAlias = Sequence[int] | None


class Collectives:
    """Every rank must make the same calls in the same order, and they run in that order.

    A call reads `data` and writes `out`; without `out` it works in place. `op` is `"sum"`,
    `"prod"`, `"min"`, `"max"`, `"avg"`, `"and"`, `"or"` or `"xor"`. Blocks are equal unless
    `counts` gives each rank's number of elements.

    A dead rank, a timeout, Ctrl-C in a blocking call, or ranks that disagree fail the group on
    every rank: the error's `rank` names the cause, and later calls fail too.
    """

    rank: int
    """This process's number, from 0."""
    size: int
    """The number of ranks."""
    _group: _native.Group

    def barrier(self, timeout: float | None = None) -> None:
        """Waits until every rank has called it."""
        self._group.run("barrier", None, None, None, 0, None, timeout, True)

    def ibarrier(self, timeout: float | None = None) -> Request[None]:
        """Starts `barrier`."""
        started = self._group.run("barrier", None, None, None, 0, None, timeout, False)
        return Request(self, started)

    def broadcast(self, data: Buffer, root: int = 0, timeout: float | None = None) -> None:
        """Copies the `root`'s `data` into that of every other rank."""
        self._group.run("broadcast", data, None, None, root, None, timeout, True)

    def ibroadcast(
        self, data: Buffer, root: int = 0, timeout: float | None = None
    ) -> Request[None]:
        """Starts `broadcast`."""
        started = self._group.run("broadcast", data, None, None, root, None, timeout, False)
        return Request(self, started)

    def reduce(
        self,
        data: Buffer,
        out: Buffer = None,
        op: str = "sum",
        root: int = 0,
        timeout: float | None = None,
    ) -> None:
        """Combines each element over all ranks, into the `root`'s `out`."""
        self._group.run("reduce", data, out, op, root, None, timeout, True)

    def ireduce(
        self,
        data: Buffer,
        out: Buffer = None,
        op: str = "sum",
        root: int = 0,
        timeout: float | None = None,
    ) -> Request[None]:
        """Starts `reduce`."""
        started = self._group.run("reduce", data, out, op, root, None, timeout, False)
        return Request(self, started)

    def allreduce(
        self, data: Buffer, out: Buffer = None, op: str = "sum", timeout: float | None = None
    ) -> None:
        """Combines each element over all ranks. Every rank gets the same bits."""
        self._group.run("allreduce", data, out, op, 0, None, timeout, True)

    def iallreduce(
        self, data: Buffer, out: Buffer = None, op: str = "sum", timeout: float | None = None
    ) -> Request[None]:
        """Starts `allreduce`."""
        started = self._group.run("allreduce", data, out, op, 0, None, timeout, False)
        return Request(self, started)

    def gather(
        self,
        data: Buffer,
        out: Buffer = None,
        root: int = 0,
        *,
        counts: Counts = None,
        timeout: float | None = None,
    ) -> None:
        """Joins every rank's `data` in the `root`'s `out`, in the order of the ranks.

        In place, the root's `data` has room for all, and its own block in position. If one rank
        gives `counts`, all must; only the root's are read.
        """
        self._group.run("gather", data, out, None, root, (counts, None), timeout, True)

    def igather(
        self,
        data: Buffer,
        out: Buffer = None,
        root: int = 0,
        *,
        counts: Counts = None,
        timeout: float | None = None,
    ) -> Request[None]:
        """Starts `gather`."""
        started = self._group.run("gather", data, out, None, root, (counts, None), timeout, False)
        return Request(self, started)

    def scatter(
        self,
        data: Buffer,
        out: Buffer = None,
        root: int = 0,
        *,
        counts: Counts = None,
        timeout: float | None = None,
    ) -> None:
        """Puts one block of the `root`'s `data` in each rank's `out`.

        The others' `data` may be `None`. If one rank gives `counts`, all must.
        """
        self._group.run("scatter", data, out, None, root, (counts, None), timeout, True)

    def iscatter(
        self,
        data: Buffer,
        out: Buffer = None,
        root: int = 0,
        *,
        counts: Counts = None,
        timeout: float | None = None,
    ) -> Request[None]:
        """Starts `scatter`."""
        started = self._group.run("scatter", data, out, None, root, (counts, None), timeout, False)
        return Request(self, started)

    def allgather(
        self,
        data: Buffer,
        out: Buffer = None,
        *,
        counts: Counts = None,
        timeout: float | None = None,
    ) -> None:
        """Joins every rank's `data` in every rank's `out`.

        In place, `data` has room for all, and this rank's block in position.
        """
        self._group.run("allgather", data, out, None, 0, (counts, None), timeout, True)

    def iallgather(
        self,
        data: Buffer,
        out: Buffer = None,
        *,
        counts: Counts = None,
        timeout: float | None = None,
    ) -> Request[None]:
        """Starts `allgather`."""
        started = self._group.run("allgather", data, out, None, 0, (counts, None), timeout, False)
        return Request(self, started)

    def alltoall(
        self,
        data: Buffer,
        out: Buffer = None,
        *,
        counts: Counts = None,
        out_counts: Counts = None,
        timeout: float | None = None,
    ) -> None:
        """Block `i` of rank `j`'s `data` becomes block `j` of rank `i`'s `out`.

        `counts` describes `data`, and `out_counts` describes `out`. If one rank works in place,
        all must.
        """
        self._group.run("alltoall", data, out, None, 0, (counts, out_counts), timeout, True)

    def ialltoall(
        self,
        data: Buffer,
        out: Buffer = None,
        *,
        counts: Counts = None,
        out_counts: Counts = None,
        timeout: float | None = None,
    ) -> Request[None]:
        """Starts `alltoall`."""
        started = self._group.run(
            "alltoall", data, out, None, 0, (counts, out_counts), timeout, False
        )
        return Request(self, started)

    def reduce_scatter(
        self,
        data: Buffer,
        out: Buffer = None,
        op: str = "sum",
        *,
        counts: Counts = None,
        timeout: float | None = None,
    ) -> None:
        """Combines block `i` of every rank's `data` into rank `i`'s `out`.

        In place, only this rank's block of `data` changes.
        """
        self._group.run("reduce_scatter", data, out, op, 0, (counts, None), timeout, True)

    def ireduce_scatter(
        self,
        data: Buffer,
        out: Buffer = None,
        op: str = "sum",
        *,
        counts: Counts = None,
        timeout: float | None = None,
    ) -> Request[None]:
        """Starts `reduce_scatter`."""
        started = self._group.run(
            "reduce_scatter", data, out, op, 0, (counts, None), timeout, False
        )
        return Request(self, started)

    def scan(
        self, data: Buffer, out: Buffer = None, op: str = "sum", timeout: float | None = None
    ) -> None:
        """Combines each element over this rank and the lower ones."""
        self._group.run("scan", data, out, op, 0, None, timeout, True)

    def iscan(
        self, data: Buffer, out: Buffer = None, op: str = "sum", timeout: float | None = None
    ) -> Request[None]:
        """Starts `scan`."""
        started = self._group.run("scan", data, out, op, 0, None, timeout, False)
        return Request(self, started)

    def exscan(
        self, data: Buffer, out: Buffer = None, op: str = "sum", timeout: float | None = None
    ) -> None:
        """Combines each element over the lower ranks. Rank 0's `out` is not changed."""
        self._group.run("exscan", data, out, op, 0, None, timeout, True)

    def iexscan(
        self, data: Buffer, out: Buffer = None, op: str = "sum", timeout: float | None = None
    ) -> Request[None]:
        """Starts `exscan`."""
        started = self._group.run("exscan", data, out, op, 0, None, timeout, False)
        return Request(self, started)

    def broadcast_pickled(
        self, value: object = None, root: int = 0, *, timeout: float | None = None
    ) -> Any:
        """Returns the `root`'s `value`, which is pickled. `timeout` is for each of two steps."""
        message = bytearray().join(_pickling.dump(value) if self.rank == root else [])
        length = array.array("Q", [len(message)])
        self.broadcast(length, root, timeout=timeout)
        message = message or bytearray(length[0])
        self.broadcast(message, root, timeout=timeout)
        return value if self.rank == root else _pickling.load(message)

    def allgather_pickled(self, value: object, *, timeout: float | None = None) -> list[Any]:
        """Returns every rank's `value`, which is pickled. `timeout` is for each of two steps."""
        parts = _pickling.dump(value)
        lengths = array.array("Q", [sum(map(len, parts))] * self.size)
        self.allgather(lengths, timeout=timeout)
        counts = [length + -length % _pickling.ALIGNMENT for length in lengths]
        own = b"".join([*parts, bytes(counts[self.rank] - lengths[self.rank])])
        messages = memoryview(bytearray(sum(counts)))
        self.allgather(own, messages, counts=counts, timeout=timeout)
        starts = itertools.accumulate(counts, initial=0)
        return [
            _pickling.load(messages[at : at + n]) for at, n in zip(starts, lengths, strict=False)
        ]
