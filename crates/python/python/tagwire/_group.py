"""Making groups, and going on after a failure."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from . import _native
from ._collectives import Collectives
from ._endpoint import Endpoint
from ._native import Peer


class Agreement(NamedTuple):
    """What `Group.agree` tells every living rank alike."""

    is_unanimous: bool
    """Every rank that answered said yes."""
    failed: list[int]
    """The ranks that are lost."""


class Group(Collectives):
    """Ranks that run collectives together. Groups disturb neither each other nor messages.

    It is made of the endpoints at `addresses`, whose ranks are their positions. Each must give
    the same list, with its own address in it, and waits for the others to do so.
    """

    endpoint: Endpoint
    """Carries the group, and the program's messages to its `peers`."""
    peers: list[Peer]
    """Each rank's peer."""

    def __init__(
        self, endpoint: Endpoint, addresses: Sequence[str], *, timeout: float | None = None
    ) -> None:
        self._adopt(endpoint, _native.Group(endpoint._native, addresses, timeout))

    @classmethod
    def enter(cls, endpoint: Endpoint, *, timeout: float | None = None) -> Self:
        """Waits until a group takes `endpoint` in by `admit`, and returns the grown group."""
        return cls._of(endpoint, _native.Group(endpoint._native, None, timeout))

    @classmethod
    def _of(cls, endpoint: Endpoint, native: _native.Group) -> Self:
        group = cls.__new__(cls)
        group._adopt(endpoint, native)
        return group

    def _adopt(self, endpoint: Endpoint, native: _native.Group) -> None:
        self.endpoint, self._group, self.peers = endpoint, native, native.peers()
        self.rank, self.size = native.rank(), len(self.peers)

    def split(self, color: int, key: int = 0, *, timeout: float | None = None) -> Self:
        """The group of the ranks that give this `color`, ordered by `key` and then by rank."""
        return self._of(self.endpoint, self._group.split(color, key, timeout))

    def duplicate(self, *, timeout: float | None = None) -> Self:
        """Another group of the same ranks, whose operations and failure are its own."""
        return self.split(0, timeout=timeout)

    def abort(self) -> None:
        """Fails the group on every rank, with `AbortedError`. Any thread may call it."""
        self._group.abort()

    def agree(self, yes: bool = True, *, timeout: float | None = None) -> Agreement:
        """Waits for every living rank to call it, even if the group has failed."""
        return Agreement(*self._group.agree(yes, timeout))

    def shrink(self, *, timeout: float | None = None) -> Self:
        """Agrees on who has survived, and returns a new group of them in the same order."""
        return self._of(self.endpoint, self._group.shrink(timeout))

    def admit(self, newcomers: Sequence[str] = (), *, timeout: float | None = None) -> Self:
        """A new group of these ranks and then `newcomers`, which call `enter`.

        Every rank must call it, and only rank 0's addresses are read.
        """
        return self._of(self.endpoint, self._group.admit(newcomers, timeout))
