"""A rank's part in a group: its start, its messages and its end."""

import contextlib
import time
from datetime import timedelta
from typing import Any

import torch.distributed as dist

from .._endpoint import Endpoint
from .._errors import Error, PeerError, PeerFailedError, TimedOutError
from .._group import Group
from .._request import Request, wait_any
from ._collectives import Collectives, Tensors
from ._tensors import Copies, only, source, span
from ._work import Transfer, failure, seconds

NAME = "tagwire"

_TAG_BITS = 0xFFFF_FFFF
_MONITORED_BARRIER = _TAG_BITS + 1


class Member(Collectives):
    """What PyTorch asks of a process group and of a backend alike. Each has an endpoint."""

    def __init__(self, store: dist.Store, rank: int, size: int, timeout: timedelta) -> None:
        self._timeout = timeout.total_seconds()
        self._loss: Request[PeerError] | None = None
        self._endpoint = Endpoint()
        try:
            addresses = _trade_addresses(store, rank, size, self._endpoint.address, timeout)
            self._ranks = Group(self._endpoint, addresses, timeout=self._timeout)
        except BaseException as error:
            self._endpoint.abort()
            if isinstance(error, Error):
                raise failure(error) from error
            raise

    def send(self, tensors: Tensors, dst: int, tag: int) -> Transfer:
        data = span(source(only(tensors)))
        try:
            sending = self._endpoint.isend(data, self._ranks.peers[dst], tag & _TAG_BITS)
        except Error as error:
            raise failure(error) from error
        return Transfer([sending], tensors, Copies(), self._timeout)

    def recv(self, tensors: Tensors, src: int | None, tag: int) -> Transfer:
        copies, peers = Copies(), self._ranks.peers
        into = span(copies.target(only(tensors)))
        try:
            receiving = self._endpoint.irecv(
                into, None if src is None else peers[src], tag & _TAG_BITS
            )
        except Error as error:
            raise failure(error) from error
        transfer = Transfer([receiving], tensors, copies, self._timeout)
        transfer.sender = lambda: [*peers].index(receiving.wait().source)  # type: ignore[arg-type]
        return transfer

    def recv_anysource(self, tensors: Tensors, tag: int) -> Transfer:
        transfer = self.recv(tensors, None, tag)
        transfer.watch = self._await_unless_lost
        return transfer

    def _await_unless_lost(self, request: Request[Any], timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while not request.test():
            self._loss = loss = self._loss or self._endpoint.iwait_lost()
            if wait_any([request, loss], max(0.0, deadline - time.monotonic())) == 0:
                return
            if isinstance(loss.wait(), PeerFailedError) and request.cancel():
                raise loss.wait()
            # A rank that has finished in good order is no reason to fail.
            self._loss = None

    def monitored_barrier(
        self, timeout: timedelta | None = None, wait_all_ranks: bool = False
    ) -> None:
        """A barrier that tells rank 0 which ranks were late, and leaves the group usable."""
        (first, *others), limit = self._ranks.peers, seconds(timeout, self._timeout)
        deadline, late = time.monotonic() + limit, []
        try:
            if self._ranks.rank > 0:
                self._endpoint.send(b"", first, _MONITORED_BARRIER, timeout=limit)
                self._endpoint.recv(bytearray(), first, _MONITORED_BARRIER, timeout=2 * limit)
                return
            for rank, peer in enumerate(others, 1):
                try:
                    left = max(0.0, deadline - time.monotonic())
                    self._endpoint.recv(bytearray(), peer, _MONITORED_BARRIER, timeout=left)
                except (TimedOutError, PeerError):
                    late.append(str(rank))
                    if not wait_all_ranks:
                        break
            if not late:
                for peer in others:
                    self._endpoint.send(b"", peer, _MONITORED_BARRIER, timeout=limit)
                return
        except Error as error:
            raise failure(error) from error
        ranks = f"Ranks {', '.join(late)}" if wait_all_ranks else f"Rank {late[0]}"
        raise dist.DistBackendError(f"{ranks} failed to pass monitoredBarrier in {limit:.3g} s")

    def abort(self) -> None:
        """Fails what is under way, here and on the other ranks."""
        with contextlib.suppress(Error):
            self._ranks.abort()
        self._endpoint.abort()

    def shutdown(self) -> None:
        """Delivers what was sent. It does not raise for a rank that has failed."""
        with contextlib.suppress(Error):
            self._endpoint.close()

    def set_timeout(self, timeout: timedelta) -> None:
        self._timeout = timeout.total_seconds()

    def getBackendName(self) -> str:  # noqa: N802
        return NAME


def _trade_addresses(
    store: dist.Store, rank: int, size: int, own: str, timeout: timedelta
) -> list[str]:
    # A store outlives its groups, so one that is built again must not find the old addresses.
    attempt = store.add(f"{NAME}/attempts/{rank}", 1)
    keys = [f"{NAME}/{attempt}/{other}" for other in range(size)]
    store.set(keys[rank], own)
    store.wait(keys, timeout)
    return [address.decode() for address in store.multi_get(keys)]
