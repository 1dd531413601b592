"""Memory that peers read and write, and an endpoint's calls for that."""

import dataclasses
from collections.abc import Iterable
from typing import NamedTuple, Self

from . import _native
from ._memory import Buffer
from ._native import Peer
from ._request import Request


@dataclasses.dataclass(frozen=True, repr=False)
class RemoteKey:
    """Opens a region to the peer that holds it. It can be pickled."""

    bits: int
    """Its 64 bits, for a message of your own; they are a secret."""


class Notice(NamedTuple):
    """Tells the owner of a region that a write has landed."""

    source: Peer | int
    value: int


class Region:
    """Registered memory, until it is closed or garbage collected."""

    key: RemoteKey
    """What a peer needs to reach it."""

    def __init__(self, owner: object, native: _native.Region) -> None:
        self.key = RemoteKey(native.key)
        self._owner = owner  # Keeps the endpoint open.
        self._native = native

    def close(self) -> None:
        """Ends peers' access, and releases the memory."""
        self._native.close()

    def __del__(self) -> None:
        self.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Ranges:
    """A list of ranges that one read or write moves. It can be used many times.

    Each is `(local, remote, nbytes)`: where it begins in the local buffer, where it
    begins after the call's `offset`, and its length, all in bytes. They must not overlap
    on the side that is written. A bad one fails the call before anything is touched.
    """

    nbytes: int
    """Their total length."""

    def __init__(self, ranges: Iterable[tuple[int, int, int]]) -> None:
        # An array of three columns is far quicker to go through as lists.
        as_list = getattr(ranges, "tolist", None)
        self._native = _native.Ranges(as_list() if as_list else list(ranges))
        self.nbytes = self._native.nbytes()


def _listed(ranges: Ranges | None) -> _native.Ranges | None:
    return None if ranges is None else ranges._native


class RemoteAccess:
    """An `offset` counts bytes from the start of the peer's region or window."""

    _native: _native.Endpoint

    def register(self, memory: Buffer, *, readable: bool = True, writable: bool = False) -> Region:
        """Lets peers that get the region's key read or write `memory`, at any time."""
        return Region(self, _native.Region(self._native, memory, readable, writable))

    def read(
        self,
        into: Buffer,
        peer: Peer | int,
        key: RemoteKey,
        offset: int = 0,
        *,
        ranges: Ranges | None = None,
        timeout: float | None = None,
    ) -> None:
        """Fills `into`, or only its `ranges`, from a peer's memory."""
        place = (peer, key.bits, offset, timeout)
        _native.read(self._native, into, place, _listed(ranges), True)

    def iread(
        self,
        into: Buffer,
        peer: Peer | int,
        key: RemoteKey,
        offset: int = 0,
        *,
        ranges: Ranges | None = None,
        timeout: float | None = None,
    ) -> Request[None]:
        """Starts `read`."""
        place = (peer, key.bits, offset, timeout)
        return Request(self, _native.read(self._native, into, place, _listed(ranges), False))

    def write(
        self,
        data: Buffer,
        peer: Peer | int,
        key: RemoteKey,
        offset: int = 0,
        *,
        ranges: Ranges | None = None,
        notice: int | None = None,
        timeout: float | None = None,
    ) -> None:
        """Writes `data`, or only its `ranges`, and returns once the bytes are there.

        The peer's `wait_notice` then returns `notice`, if one is given.
        """
        place = (peer, key.bits, offset, timeout)
        _native.write(self._native, data, place, _listed(ranges), notice, True)

    def iwrite(
        self,
        data: Buffer,
        peer: Peer | int,
        key: RemoteKey,
        offset: int = 0,
        *,
        ranges: Ranges | None = None,
        notice: int | None = None,
        timeout: float | None = None,
    ) -> Request[None]:
        """Starts `write`."""
        place = (peer, key.bits, offset, timeout)
        writing = _native.write(self._native, data, place, _listed(ranges), notice, False)
        return Request(self, writing)

    def fetch_add(
        self,
        amount: int,
        peer: Peer | int,
        key: RemoteKey,
        offset: int = 0,
        *,
        timeout: float | None = None,
    ) -> int:
        """Atomically adds to a peer's `int64`, and returns its old value."""
        place = (peer, key.bits, offset, timeout)
        return _native.atomic(self._native, place, amount, None, True)

    def ifetch_add(
        self,
        amount: int,
        peer: Peer | int,
        key: RemoteKey,
        offset: int = 0,
        *,
        timeout: float | None = None,
    ) -> Request[int]:
        """Starts `fetch_add`."""
        place = (peer, key.bits, offset, timeout)
        return Request(self, _native.atomic(self._native, place, amount, None, False))

    def compare_swap(
        self,
        expected: int,
        new: int,
        peer: Peer | int,
        key: RemoteKey,
        offset: int = 0,
        *,
        timeout: float | None = None,
    ) -> int:
        """Atomically sets a peer's `int64` if it is `expected`; returns its old value."""
        place = (peer, key.bits, offset, timeout)
        return _native.atomic(self._native, place, new, expected, True)

    def icompare_swap(
        self,
        expected: int,
        new: int,
        peer: Peer | int,
        key: RemoteKey,
        offset: int = 0,
        *,
        timeout: float | None = None,
    ) -> Request[int]:
        """Starts `compare_swap`."""
        place = (peer, key.bits, offset, timeout)
        return Request(self, _native.atomic(self._native, place, new, expected, False))

    def wait_notice(self, *, timeout: float | None = None) -> Notice:
        """Waits for a peer's write that has a `notice`. Notices stay until taken."""
        return self.iwait_notice()._finish(timeout)

    def iwait_notice(self) -> Request[Notice]:
        """Starts `wait_notice`."""
        return Request(self, _native.wait_notice(self._native), Notice._make)
