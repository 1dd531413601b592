"""An endpoint's calls for tagged messages."""

from typing import Any

from . import _native, _pickling
from ._memory import Buffer
from ._native import Peer, Status
from ._request import Request


class Messages:
    """A peer is named by its `Peer`, or in a job by its rank.

    Between two endpoints, messages match in the order sent. A receive's `source` or
    `tag` of `None` matches any. One that names its source fails when that peer is lost;
    one that does not waits on, since another may still send.
    """

    _native: _native.Endpoint

    # The quickest calls have no keyword-only parameters, which CPython is slow to fill.
    def send(
        self,
        data: Buffer,
        dest: Peer | int,
        tag: int = 0,
        synchronous: bool = False,
        timeout: float | None = None,
    ) -> None:
        """Sends the bytes of `data`, and returns once it may be changed.

        With `synchronous`, and usually for a message above 1 MiB, that is when a
        receive has matched it. After a timeout or Ctrl-C the message arrives whole or
        not at all.
        """
        self._native.send(data, dest, tag, synchronous, timeout, True)

    def isend(
        self,
        data: Buffer,
        dest: Peer | int,
        tag: int = 0,
        synchronous: bool = False,
        timeout: float | None = None,
    ) -> Request[None]:
        """Starts `send`."""
        sending = self._native.send(data, dest, tag, synchronous, timeout, False)
        return Request(self, sending)

    def recv(
        self,
        into: Buffer,
        source: Peer | int | None = None,
        tag: int | None = None,
        timeout: float | None = None,
    ) -> Status:
        """Receives a message into the beginning of a writable buffer.

        A longer message raises `TruncatedError`. A timeout or Ctrl-C loses no message.
        """
        return self._native.recv(into, source, tag, timeout, True)

    def irecv(
        self,
        into: Buffer,
        source: Peer | int | None = None,
        tag: int | None = None,
        timeout: float | None = None,
    ) -> Request[Status]:
        """Starts `recv`."""
        return Request(self, self._native.recv(into, source, tag, timeout, False))

    def recv_bytes(
        self,
        source: Peer | int | None = None,
        tag: int | None = None,
        *,
        limit: int | None = None,
        timeout: float | None = None,
    ) -> bytes:
        """Receives a message of unknown length, up to `limit` bytes. It costs a copy."""
        return _bytes(self._native.recv_block(source, tag, limit, timeout, True))

    def irecv_bytes(
        self,
        source: Peer | int | None = None,
        tag: int | None = None,
        *,
        limit: int | None = None,
        timeout: float | None = None,
    ) -> Request[bytes]:
        """Starts `recv_bytes`. The request's `status` tells the source and the tag."""
        receiving = self._native.recv_block(source, tag, limit, timeout, False)
        return Request(self, receiving, _bytes)

    def send_pickled(
        self,
        value: object,
        dest: Peer | int,
        tag: int = 0,
        *,
        timeout: float | None = None,
    ) -> None:
        """Sends any object that pickles. Large arrays in it are not copied."""
        self._native.send_parts(_pickling.dump(value), dest, tag, timeout, True)

    def isend_pickled(
        self,
        value: object,
        dest: Peer | int,
        tag: int = 0,
        *,
        timeout: float | None = None,
    ) -> Request[None]:
        """Starts `send_pickled`. Leave the arrays in `value` alone until it is done."""
        parts = _pickling.dump(value)
        return Request(self, self._native.send_parts(parts, dest, tag, timeout, False))

    def recv_pickled(
        self,
        source: Peer | int | None = None,
        tag: int | None = None,
        *,
        limit: int | None = None,
        timeout: float | None = None,
    ) -> Any:
        """Receives an object from `send_pickled`, of up to `limit` bytes.

        Unpickling runs code of the sender's choice, so trust every peer that can match.
        """
        return _unpickled(self._native.recv_block(source, tag, limit, timeout, True))

    def irecv_pickled(
        self,
        source: Peer | int | None = None,
        tag: int | None = None,
        *,
        limit: int | None = None,
        timeout: float | None = None,
    ) -> Request[Any]:
        """Starts `recv_pickled`. The request's `status` tells the source and the tag."""
        receiving = self._native.recv_block(source, tag, limit, timeout, False)
        return Request(self, receiving, _unpickled)

    def probe(
        self,
        source: Peer | int | None = None,
        tag: int | None = None,
        *,
        timeout: float | None = None,
    ) -> Status | None:
        """Describes the message that a receive would match, and leaves it there.

        It waits for one, and returns `None` after `timeout`, which may be 0.
        """
        return self._native.probe(source, tag, timeout)


def _bytes(message: tuple[Status, Buffer]) -> bytes:
    return bytes(message[1])


def _unpickled(message: tuple[Status, Buffer]) -> Any:
    return _pickling.load(message[1])
