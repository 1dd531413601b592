"""Memory that peers reach with no help from its owner, and an endpoint's calls for that."""

import dataclasses
from typing import Self

from . import _native
from ._memory import Buffer
from ._native import Peer
from ._regions import RemoteKey


@dataclasses.dataclass(frozen=True, repr=False)
class WindowKey:
    """Opens a window to the peer that holds it. It can be pickled."""

    data: bytes
    """Its binary form, for a message of your own; it is a secret."""


class Window:
    """Zeroed memory of the library's. It is freed once it is closed and no view of it is left."""

    memory: memoryview
    """Its bytes, for `numpy.frombuffer` or `torch.frombuffer`. Peers change them at any time."""
    key: WindowKey
    """What a peer needs for `attach_window`."""

    def __init__(self, owner: object, memory: Buffer, key: bytes) -> None:
        self._owner = owner  # Keeps the endpoint open.
        self.memory, self.key = memoryview(memory), WindowKey(key)

    def close(self) -> None:
        """Lets go of the memory."""
        self.memory = memoryview(b"")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class RemoteWindow:
    """A peer's window. Accesses take its `path` for as long as this is kept."""

    key: RemoteKey
    """For `read`, `write` and the atomics."""
    nbytes: int
    """Its length."""
    path: str
    """`"mapped"` into this process, through the `"adapter"`, or `"served"` as a region is."""

    def __init__(self, native: _native.RemoteWindow) -> None:
        self._native = native
        bits, self.nbytes, self.path = native.describe()
        self.key = RemoteKey(bits)


class Windows:
    """On one host, a peer's accesses to a window are its own loads and stores."""

    _native: _native.Endpoint

    def allocate_window(
        self, nbytes: int, *, readable: bool = True, writable: bool = False
    ) -> Window:
        """Allocates memory that peers with its key may read or write, even if this is stopped."""
        return Window(self, *_native.allocate_window(self._native, nbytes, readable, writable))

    def attach_window(
        self, peer: Peer | int, key: WindowKey, *, timeout: float | None = None
    ) -> RemoteWindow:
        """Connects to `peer`, and finds the best way to its window."""
        return RemoteWindow(_native.RemoteWindow(self._native, peer, key.data, timeout))
