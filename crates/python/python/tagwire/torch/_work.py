"""PyTorch's view of operations that are under way."""

import threading
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from .._errors import Error, TimedOutError
from .._request import Request, wait_all
from ._tensors import Copies


def seconds(timeout: timedelta | None, default: float) -> float:
    """PyTorch says "the default" with zero or less."""
    given = 0.0 if timeout is None else timeout.total_seconds()
    return given if given > 0 else default


def failure(error: Error) -> RuntimeError:
    """What PyTorch's users catch. Its cause, `error`, has the rank."""
    return dist.DistBackendError(f"tagwire: {error}")


class Work(dist.Work):
    """Ends when all its requests have. `outputs` is its result."""

    def __init__(
        self,
        requests: Sequence[Request[Any]],
        outputs: list[torch.Tensor],
        copies: Copies,
        timeout: float,
    ) -> None:
        super().__init__()
        self._requests, self._outputs, self._copies = requests, outputs, copies
        self._timeout, self._finishing = timeout, threading.Lock()

    def wait(self, timeout: timedelta | None = None) -> bool:
        try:
            self._await(seconds(timeout, self._timeout))
        except Error as error:
            raise failure(error) from error
        with self._finishing:
            self._copies.finish()
        return True

    def _await(self, timeout: float) -> None:
        wait_all(self._requests, timeout)

    def is_completed(self) -> bool:
        if not all(request.test() for request in self._requests):
            return False
        self.exception()  # Fills the outputs in.
        return True

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> Exception | None:
        try:
            if all(request.test() for request in self._requests):
                self.wait()
        except RuntimeError as error:
            return error
        return None

    def result(self) -> list[torch.Tensor]:
        self.wait()
        return self._outputs

    def synchronize(self) -> None:
        self.wait()

    def get_future(self) -> torch.futures.Future[list[torch.Tensor]]:
        ended: torch.futures.Future[None] = torch.futures.Future()
        # `set_exception` would hand DDP's C++ code the exception as a value. Raising does not.
        future = ended.then(lambda _: self.result())
        _after_all(self._requests, lambda: ended.set_result(None))
        return future


class Transfer(Work):
    """A send or a receive. Unlike a collective's, its time runs only while it is waited for."""

    sender: Callable[[], int]
    """Tells a receive's source."""
    watch: Callable[[Request[Any], float], None] | None = None
    """Waits for a receive from any rank, or raises if one dies."""

    def _await(self, timeout: float) -> None:
        [request] = self._requests
        try:
            if self.watch is not None:
                self.watch(request, timeout)
            request.wait(timeout)
        except TimedOutError:
            if request.cancel():
                raise
            request.wait()
        except KeyboardInterrupt:
            # Or a receive that nobody holds would take the next one's message.
            request.cancel()
            raise

    def _source_rank(self) -> int:
        return self.sender()

    source_rank = _source_rank


def _after_all(requests: Sequence[Request[Any]], then: Callable[[], None]) -> None:
    left = [request for request in requests if not request.test()]
    if left:
        # They end in order, so the last is waited for first.
        left[-1].add_done_callback(lambda _: _after_all(left[:-1], then))
    else:
        then()
