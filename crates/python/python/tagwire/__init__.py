"""Tagged messages, collectives and remote memory between processes.

>>> with tagwire.Job() as job:  # under `tagwire run -n 4 python program.py`
...     job.send(b"hello", dest=(job.rank + 1) % job.size)
...     print(job.recv_bytes())

A buffer is a NumPy array, a CPU tensor or any object with the buffer protocol, and
moves without a copy. Each call that waits has a twin whose name begins with `i`, which
returns a `Request` to wait for or to `await`. Timeouts are in seconds.
"""

import os

from . import _native
from ._endpoint import Endpoint, Settings
from ._errors import (
    AbortedError,
    AccessError,
    CancelledError,
    Error,
    InvalidInputError,
    PeerClosedError,
    PeerError,
    PeerFailedError,
    TimedOutError,
    TruncatedError,
    UnreachableError,
)
from ._group import Agreement, Group
from ._job import Job
from ._native import Peer, Status
from ._regions import Notice, Ranges, Region, RemoteKey
from ._request import Request, wait_all, wait_any
from ._windows import RemoteWindow, Window, WindowKey

__all__ = [
    "AbortedError",
    "AccessError",
    "Agreement",
    "CancelledError",
    "Endpoint",
    "Error",
    "Group",
    "InvalidInputError",
    "Job",
    "Notice",
    "Peer",
    "PeerClosedError",
    "PeerError",
    "PeerFailedError",
    "Ranges",
    "Region",
    "RemoteKey",
    "RemoteWindow",
    "Request",
    "Settings",
    "Status",
    "TimedOutError",
    "TruncatedError",
    "UnreachableError",
    "Window",
    "WindowKey",
    "wait_all",
    "wait_any",
]
__version__: str = _native.VERSION

os.register_at_fork(after_in_child=_native.after_fork)
