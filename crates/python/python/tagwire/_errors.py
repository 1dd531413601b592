"""The exceptions."""

import re
from typing import Any

from ._native import Peer


class Error(Exception):
    """Any failure of tagwire's. Its text gives the cause and the remedy."""

    __module__ = "tagwire"

    peer: Peer | None = None
    """The peer that it concerns, if any."""
    rank: int | None = None
    """That peer's rank in the job or group whose call failed."""

    def __init_subclass__(cls) -> None:
        if cls.__module__ == __name__:
            cls.__module__ = "tagwire"

    def __reduce__(self) -> tuple[Any, ...]:
        # A peer means nothing in another process.
        return type(self), self.args, {**vars(self), "peer": None}


class PeerError(Error, ConnectionError):
    """There is no link to `peer`. Other peers are not affected."""


class PeerFailedError(PeerError):
    """The peer died, aborted or broke the protocol, or the network to it failed."""


class PeerClosedError(PeerError):
    """The peer closed in good order, and has no more messages that match."""


class UnreachableError(PeerError):
    """No connection could be made. The next call tries afresh."""


class TimedOutError(Error, TimeoutError):
    """The time ran out."""


class TruncatedError(Error):
    """The message was longer than the buffer, which holds its beginning."""

    nbytes: int
    """The message's true length."""


class CancelledError(Error):
    """The request was cancelled, or the sender withdrew the message."""


class AbortedError(Error):
    """This side closed the endpoint, or ended the link or the group."""


class AccessError(Error):
    """The key is unknown, or the access is beyond the memory or its rights."""


class InvalidInputError(Error, ValueError):
    """An argument or a setting is wrong."""


_BY_KIND: dict[str, type[Error]] = {
    "Aborted": AbortedError,
    "Cancelled": CancelledError,
    "Denied": AccessError,
    "InvalidInput": InvalidInputError,
    "OutOfRange": AccessError,
    "PeerClosed": PeerClosedError,
    "PeerFailed": PeerFailedError,
    "Protocol": PeerFailedError,
    "TimedOut": TimedOutError,
    "Truncated": TruncatedError,
    "UnknownKey": AccessError,
    "Unreachable": UnreachableError,
    "Withdrawn": CancelledError,
}


def make(kind: str, text: str, peer: Peer | None, rank: int | None, nbytes: int | None) -> Error:
    """The exception for one of Rust's errors."""
    if rank is not None:
        # An endpoint numbers its peers in the order that it met them.
        text = re.sub(r"^peer \d+", f"rank {rank}", text)
    error = _BY_KIND.get(kind, Error)(text)
    error.peer, error.rank = peer, rank
    if isinstance(error, TruncatedError) and nbytes is not None:
        error.nbytes = nbytes
    return error
