"""The two forms in which PyTorch takes a backend that is written in Python."""

from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import Backend as NativeBackend

from ._member import NAME, Member


def create(options: Any, _: object) -> Member:
    """A whole group if it can be, since PyTorch hides most of a backend's `Work`."""
    # Before 2.14 a backend cannot be written in Python, and the options have no group.
    group = getattr(options, "process_group", None)
    is_mixed = group is not None and (group.name() != "custom" or group._device_types)
    form = Backend if is_mixed else ProcessGroup
    return form(options.store, options.group_rank, options.group_size, options.timeout)


class ProcessGroup(Member, dist.ProcessGroup):
    """What `init_process_group("tagwire")` and `new_group` make."""

    def __init__(self, store: dist.Store, rank: int, size: int, timeout: timedelta) -> None:
        dist.ProcessGroup.__init__(self, rank, size)
        Member.__init__(self, store, rank, size, timeout)
        self._store, self._name, self._description = store, "", ""

    def get_group_store(self) -> dist.Store:
        return self._store

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device("cpu")]

    def _get_backend(self, device: torch.device) -> Any:
        """It is its own backend."""
        if device.type != "cpu":
            raise RuntimeError(f"tagwire has no backend for {device.type}")
        return self

    # PyTorch's C++ code calls these.
    def getGroupName(self) -> str:  # noqa: N802
        return self._name

    def setGroupName(self, name: str) -> None:  # noqa: N802
        self._name = name

    def getGroupDesc(self) -> str:  # noqa: N802
        return self._description

    def setGroupDesc(self, description: str) -> None:  # noqa: N802
        self._description = description


class Backend(Member, NativeBackend):
    """The CPU's part of a group such as `cpu:tagwire,cuda:nccl`."""

    # Left to PyTorch 2.14, these and `options` recurse until the stack overflows.
    supports_coalescing = supports_reconfigure = supports_shrinking = False
    supports_splitting = supports_time_estimate = supports_window = False

    def __init__(self, store: dist.Store, rank: int, size: int, timeout: timedelta) -> None:
        NativeBackend.__init__(self, rank, size)
        Member.__init__(self, store, rank, size, timeout)

    @property
    def options(self) -> Any:
        return NativeBackend.Options(NAME, timedelta(seconds=self._timeout))

    def monitored_barrier(self, timeout: Any = None, wait_all_ranks: bool = False) -> None:
        """The group passes a barrier's options."""
        super().monitored_barrier(getattr(timeout, "timeout", timeout), wait_all_ranks)
