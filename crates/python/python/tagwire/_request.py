"""Operations that are under way."""

import contextlib
import functools
import time
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, cast

from . import _native
from ._errors import InvalidInputError, TimedOutError
from ._native import Status

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T", covariant=True)


class Request(Generic[T]):
    """An operation that goes on while the program computes: `wait` for it, or `await` it.

    Leave its buffers alone until it is done. A request that is dropped still runs to
    its end and keeps its buffers until then, but nobody learns of its failure.
    """

    __module__ = "tagwire"
    __slots__ = ("_convert", "_operation", "_owner", "_value")

    def __init__(
        self,
        owner: object,
        operation: _native.Operation,
        convert: Callable[[Any], T] | None = None,
    ) -> None:
        self._owner = owner  # Keeps the endpoint open.
        self._operation = operation
        self._convert = convert

    def wait(self, timeout: float | None = None) -> T:
        """Returns the result, or raises the error. Any thread may call it, and again.

        After this `timeout` or a Ctrl-C the request goes on.
        """
        if not self._operation.wait(timeout):
            raise _not_done(timeout)
        if self._convert is None:
            return cast(T, self._operation.result())
        if not hasattr(self, "_value"):
            self._value = self._convert(self._operation.result())
        return self._value

    def test(self) -> bool:
        """Whether it is done, well or not, so that `wait` returns at once."""
        return self._operation.test()

    def cancel(self) -> bool:
        """Gives it up unless it is done, and returns whether it did.

        A receive's message goes to the next receive. A send's message arrives whole or
        not at all, and likewise a write.
        """
        return not self._operation.test() and self._operation.cancel()

    @property
    def status(self) -> Status | None:
        """Describes the message of a receive that is done, or raises its error."""
        result = self._operation.result() if self.test() else None
        status = result[0] if isinstance(result, tuple) else result
        return status if isinstance(status, Status) else None

    def add_done_callback(self, callback: Callable[[Self], object]) -> None:
        """Calls `callback(request)` once it is done, well or not.

        If it is done already, that happens here. Otherwise it happens on a thread of
        the endpoint's, one callback at a time; `sys.unraisablehook` gets its exception.
        """
        if self._operation.test():
            callback(self)
        else:
            self._operation.on_end(functools.partial(callback, self))

    def __await__(self) -> Generator[Any, None, T]:
        """Waits in asyncio. Cancelling the task cancels the request."""
        import asyncio

        operation, loop = self._operation, asyncio.get_running_loop()
        try:
            while not operation.test():
                woken = loop.create_future()
                if operation.on_wake(functools.partial(_wake, woken)):
                    yield from woken
                else:
                    yield
        except asyncio.CancelledError:
            # Without a last test, a message that has just landed is put back.
            operation.cancel()
            raise
        return self.wait()

    def _finish(self, timeout: float | None) -> T:
        """Like `wait`, but leaves nothing under way."""
        try:
            return self.wait(timeout)
        finally:
            self._operation.cancel()


def wait_all(requests: Iterable[Request[T]], timeout: float | None = None) -> list[T]:
    """Waits for each in turn, and returns their results or raises the first error."""
    if timeout is None:
        return [request.wait() for request in requests]
    deadline = time.monotonic() + timeout
    return [it.wait(max(0.0, deadline - time.monotonic())) for it in requests]


def wait_any(requests: Sequence[Request[object]], timeout: float | None = None) -> int:
    """Waits until one is done, well or not, and returns its index."""
    if not requests:
        raise InvalidInputError("there is no request to wait for")
    index = _native.wait_any([request._operation for request in requests], timeout)
    if index is None:
        raise _not_done(timeout)
    return index


def _not_done(timeout: float | None) -> TimedOutError:
    return TimedOutError(f"still waiting after {timeout:.3g} s")


def _wake(woken: "asyncio.Future[None]") -> None:
    with contextlib.suppress(RuntimeError):  # The loop has closed.
        woken.get_loop().call_soon_threadsafe(_settle, woken)


def _settle(woken: "asyncio.Future[None]") -> None:
    if not woken.done():
        woken.set_result(None)
