"""Times PyTorch on tagwire and on Gloo by turns, in two ranks that it starts.

Rank 0 prints a line for each row: its name, the median of the rounds' speed-ups, both
backends' median times in nanoseconds, and the least speed-up, separated by tabs.
"""

import functools
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch import nn

SIZES = {"8 B": (8, 5.0), "1 MiB": (1 << 20, 3.0), "25 MiB": (25 << 20, 2.0)}
ROUNDS = 15
SAMPLE_SECONDS = 0.03

Step = Callable[[], object]


def seconds_each(step: Step, calls: int) -> float:
    step()
    start = time.perf_counter()
    for _ in range(calls):
        step()
    slowest = torch.tensor((time.perf_counter() - start) / calls)
    dist.all_reduce(slowest, dist.ReduceOp.MAX)
    return float(slowest)


def compare(name: str, ours: Step, theirs: Step, least: float) -> None:
    seconds_each(ours, 3)
    calls = max(3, int(SAMPLE_SECONDS / seconds_each(theirs, 3)))
    rounds = [(seconds_each(ours, calls), seconds_each(theirs, calls)) for _ in range(ROUNDS)]
    speed_up = statistics.median(slow / fast for fast, slow in rounds)
    times = [1e9 * statistics.median(side) for side in zip(*rounds, strict=True)]
    if dist.get_rank() == 0:
        print(name, speed_up, *times, least, sep="\t", flush=True)


def training_step(group: Any) -> Step:
    layers = nn.Sequential(*(nn.Linear(1024, 1024) for _ in range(4)))
    model = nn.parallel.DistributedDataParallel(layers, process_group=group)
    optimizer, batch = torch.optim.SGD(model.parameters(), lr=1e-3), torch.randn(32, 1024)

    def step() -> None:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()

    return step


def main(rank: int, folder: str) -> None:
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    shm = dist.new_group(backend="tagwire")
    os.environ["TAGWIRE_TRANSPORTS"] = "tcp"
    tcp = dist.new_group(backend="tagwire")
    for size, (length, least) in SIZES.items():
        reduce = functools.partial(dist.all_reduce, torch.zeros(length // 4))
        compare(f"all-reduce of {size}", functools.partial(reduce, group=shm), reduce, least)
        compare(f"all-reduce of {size} on TCP", functools.partial(reduce, group=tcp), reduce, 1)
    compare("DDP step", training_step(shm), training_step(None), 1.15)
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ.update(GLOO_SOCKET_IFNAME="lo", TAGWIRE_INTERFACES="lo")
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        mp.start_processes(main, (folder,), 2, start_method="fork")
