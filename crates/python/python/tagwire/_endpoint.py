"""Opening an endpoint, its peers, and closing it."""

import contextlib
import weakref
from typing import Self, TypedDict, Unpack

from . import _native
from ._errors import Error, PeerError
from ._messages import Messages
from ._native import Peer
from ._regions import RemoteAccess
from ._request import Request
from ._windows import Windows


class Settings(TypedDict, total=False):
    """What is not chosen comes from its `TAGWIRE_*` variable, or is the default."""

    listen: str
    """Makes the endpoint a service at `host:port`. Beyond loopback it needs a `key`."""
    key: str
    """The shared key of a service and its clients."""
    allow_unauthenticated: bool
    """Lets a service without a key listen beyond loopback, for anybody to use."""
    transports: str
    """The only transports to use, such as `"shm,tcp"`."""
    interfaces: str
    """The IP addresses or interfaces to put in the address, as a comma list."""
    budget: int
    """Bytes of messages that may wait for a receive. Default 64 MiB."""
    connect_timeout: float
    """How long the kernel may take to connect. Default 10."""
    peer_timeout: float
    """How long another host may be silent before its peers fail. Default 30."""
    close_timeout: float
    """How long closing may take to deliver. Default 5."""


class Endpoint(Messages, RemoteAccess, Windows):
    """Sends, receives and serves memory. Any thread may use it.

    >>> with tagwire.Endpoint() as a, tagwire.Endpoint() as b:
    ...     a.send(b"hello", a.connect(b.address))
    ...     b.recv_bytes()
    b'hello'

    A thread of its own moves data while the program computes. It is closed when it is
    garbage collected or the interpreter exits. In a forked child its calls fail.
    """

    def __init__(self, **settings: Unpack[Settings]) -> None:
        self._adopt(_native.Endpoint(settings))

    def _adopt(self, native: _native.Endpoint) -> None:
        self._native = native
        self._is_closed = False
        weakref.finalize(self, _close_quietly, native)

    @property
    def address(self) -> str:
        """What a peer connects to. It holds a secret, so pass it as you would a password."""
        return self._native.address()

    @property
    def service_address(self) -> str | None:
        """The `host:port` that it listens on, if it is a service."""
        return self._native.service_address()

    def insert(self, address: str) -> Peer:
        """The peer at an endpoint's address or a `host:port`. Its first use connects."""
        return self._native.insert(address)

    def connect(self, address: str, *, timeout: float | None = None) -> Peer:
        """Like `insert`, and waits for the link or raises `UnreachableError`."""
        return self.iconnect(address, timeout=timeout)._finish(None)

    def iconnect(self, address: str, *, timeout: float | None = None) -> Request[Peer]:
        """Starts `connect`."""
        peer = self._native.insert(address)
        return Request(self, self._native.connect(peer, timeout), lambda _: peer)

    def transport(self, peer: Peer | int) -> str | None:
        """What carries a peer's traffic, such as `"shm"`, while it is connected."""
        return self._native.transport(peer)

    def remove(self, peer: Peer | int) -> None:
        """Delivers what was sent to a peer, ends the link and forgets the peer."""
        self.iremove(peer)._finish(None)

    def iremove(self, peer: Peer | int) -> Request[None]:
        """Starts `remove`."""
        return Request(self, self._native.remove(peer))

    def disconnect(self, peer: Peer | int) -> None:
        """Ends a link at once. Its operations fail, and the peer sees a failure."""
        self._native.abort(peer)

    def wait_lost(self, *, timeout: float | None = None) -> PeerError:
        """Waits for a peer to close, fail or prove unreachable, and returns the error.

        Each such event goes to one caller. The peer's last messages may still wait.
        """
        return self.iwait_lost()._finish(timeout)

    def iwait_lost(self) -> Request[PeerError]:
        """Starts `wait_lost`."""
        return Request(self, self._native.event())

    def report(self) -> str:
        """Describes the peers and the pending operations, for a program that is stuck."""
        return self._native.report()

    def close(self) -> None:
        """Delivers what was sent, or raises after the close timeout; then closes.

        Requests that are left, and later calls, raise `AbortedError`.
        """
        self._is_closed = True
        self._native.close(True)

    def abort(self) -> None:
        """Closes at once. Peers see a failure, as if the process had died."""
        self._is_closed = True
        self._native.close(False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        """Closes, or after an exception aborts."""
        if kind is None:
            self.close()
        else:
            self.abort()


def _close_quietly(native: _native.Endpoint) -> None:
    with contextlib.suppress(Error):
        native.close(True)
