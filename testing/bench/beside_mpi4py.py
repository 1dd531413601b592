"""Times NumPy arrays through tagwire and mpi4py by turns, in the two ranks of an MPI job.

Rank 0 prints a line for each row: its name, the median of the rounds' speed-ups, and both
libraries' median times in nanoseconds, separated by tabs.
"""

import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from mpi4py import MPI

import tagwire

SIZES = {"8 B": 8, "1 KiB": 1 << 10, "64 KiB": 64 << 10, "1 MiB": 1 << 20, "25 MiB": 25 << 20}
ROUNDS = 15
SAMPLE_SECONDS = 0.01

Step = Callable[[], object]
world = MPI.COMM_WORLD


def ping_pong(send: Any, recv: Any, peer: object, array: Any) -> Step:
    """Each rank sends back what it has just received."""

    def lead() -> None:
        send(array, peer, 1)
        recv(array, peer, 1)

    def follow() -> None:
        recv(array, peer, 1)
        send(array, peer, 1)

    return follow if world.rank else lead


def seconds_each(step: Step, calls: int) -> float:
    world.Barrier()
    step()
    start = time.perf_counter()
    for _ in range(calls):
        step()
    return float(world.allreduce((time.perf_counter() - start) / calls, op=MPI.MAX))


def compare(name: str, ours: Step, theirs: Step) -> None:
    seconds_each(ours, 3)
    calls = max(3, int(SAMPLE_SECONDS / seconds_each(theirs, 5)))
    rounds = [(seconds_each(ours, calls), seconds_each(theirs, calls)) for _ in range(ROUNDS)]
    speed_up = statistics.median(slow / fast for fast, slow in rounds)
    times = [1e9 * statistics.median(side) for side in zip(*rounds, strict=True)]
    if world.rank == 0:
        print(name, speed_up, *times, sep="\t")


def measure(group: tagwire.Group, size: str) -> None:
    endpoint, other = group.endpoint, 1 - world.rank
    data = np.full(SIZES[size] // 4, world.rank + 1, np.float32)
    out = np.zeros_like(data)
    group.allreduce(data, out)
    assert (out == 3).all()
    compare(
        f"round trip of {size}",
        ping_pong(endpoint.send, endpoint.recv, group.peers[other], out),
        ping_pong(world.Send, world.Recv, other, out),
    )
    compare(
        f"all-reduce of {size}",
        lambda: group.allreduce(data, out),
        lambda: world.Allreduce(data, out),
    )


def main() -> None:
    with tagwire.Endpoint() as endpoint:
        group = tagwire.Group(endpoint, world.allgather(endpoint.address))
        for size in SIZES:
            measure(group, size)
        group.barrier()


if __name__ == "__main__":
    main()
