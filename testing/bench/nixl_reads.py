"""NIXL's side of `cargo xtask bench nixl`. README.md has the method.

Arguments: the reader's core, the target's core, and `huge` or `plain` pages. Each line of input is
`CALLS LENGTH OFFSET...`, and is answered with the nanoseconds for one read of those ranges.
"""

import ctypes
import importlib.metadata
import mmap
import os
import signal
import socket
import sys
import time
from multiprocessing.connection import Connection, Pipe
from typing import Any

import numpy as np
from numpy.typing import NDArray

REGION = 64 << 20
PR_SET_PDEATHSIG = 1

Words = NDArray[np.uint64]


def start(name: str, core: int, pages: str) -> tuple[Any, Words]:
    """An agent on one core, and its registered memory, in which each word holds its index."""
    os.sched_setaffinity(0, {core})
    from nixl_cu12 import nixl_agent, nixl_agent_config  # type: ignore[import-not-found]

    memory = mmap.mmap(-1, REGION, flags=mmap.MAP_PRIVATE)
    if pages == "huge":
        memory.madvise(mmap.MADV_HUGEPAGE)
    words = np.frombuffer(memory, np.uint64)
    words[:] = np.arange(len(words), dtype=np.uint64)
    # The reader polls. A progress thread beside it would spin, and halve NIXL's speed.
    agent = nixl_agent(name, nixl_agent_config(enable_prog_thread=name == "target"))
    agent.register_memory([(words.ctypes.data, REGION, 0, "")], "DRAM")
    return agent, words


def be_target(reader: "Connection[Any, Any]", core: int, pages: str) -> None:
    # It is stopped most of the time, and would not notice the reader's end.
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    agent, words = start("target", core, pages)
    reader.send((agent.get_agent_metadata(), words.ctypes.data))
    reader.recv()


def time_reads(agent: Any, read: Any, calls: int) -> float:
    began = time.perf_counter_ns()
    for _ in range(calls):
        state = agent.transfer(read)
        while state == "PROC":
            state = agent.check_xfer_state(read)
        if state != "DONE":
            raise RuntimeError(f"a read ended in state {state}")
    return (time.perf_counter_ns() - began) / calls


def main() -> None:
    first, second, pages = sys.argv[1:]
    os.environ.update(UCX_NET_DEVICES="lo", NIXL_LOG_LEVEL="ERROR")
    ours, theirs = Pipe()
    target = os.fork()
    if target == 0:
        ours.close()
        be_target(theirs, int(second), pages)
        return
    theirs.close()
    agent, words = start("reader", int(first), pages)
    metadata, base = ours.recv()
    peer = agent.add_remote_agent(metadata)
    channel = socket.socket(fileno=0).makefile("rw")

    def answer(line: object) -> None:
        # The target's progress thread spins, and the other side of the comparison needs its core.
        os.kill(target, signal.SIGSTOP)
        print(line, file=channel, flush=True)

    answer(importlib.metadata.version("nixl-cu12"))
    prepared: dict[str, Any] = {}
    for line in channel:
        os.kill(target, signal.SIGCONT)
        calls, length, *offsets = map(int, line.split())
        if line not in prepared:
            local = [(words.ctypes.data + nth * length, length, 0) for nth in range(len(offsets))]
            remote = [(base + offset, length, 0) for offset in offsets]
            lists = [agent.get_xfer_descs(ranges, "DRAM") for ranges in (local, remote)]
            prepared[line] = agent.initialize_xfer("READ", *lists, peer)
        ends = words[length // 8 - 1 :: length // 8][: len(offsets)]
        ends[:] = 0
        time_reads(agent, prepared[line], 1)
        nanoseconds = time_reads(agent, prepared[line], calls)
        if ends.tolist() != [(offset + length) // 8 - 1 for offset in offsets]:
            raise RuntimeError("a read brought the wrong bytes")
        answer(nanoseconds)
    # NIXL 1.5 crashes when the interpreter tears it down.
    os._exit(0)


if __name__ == "__main__":
    main()
