"""Of three ranks one is interrupted and swaps a lent storage. Another is late, aborts, and
is then killed in mid-step.
"""

import multiprocessing
import os
import signal
import sys
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef

import tagwire.torch

VICTIM = 2


def main(rank, folder):
    store, one = dist.FileStore(f"{folder}/store"), torch.ones(1)

    def join(size):
        dist.init_process_group("tagwire", store=store, rank=rank, world_size=size)

    def meet(name):
        store.set(f"{name}{rank}", "")
        store.wait([f"{name}{other}" for other in range(3)])

    join(3)
    if rank == 0:
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        with pytest.raises(KeyboardInterrupt):
            dist.recv(one.clone(), 1)
    meet("interrupted")
    if rank == 1:
        dist.send(one * 7, 0)
    if rank == 0:
        dist.irecv(found := one.clone(), 1).wait(timedelta(seconds=60))
        assert found.item() == 7

    data = torch.ones(1000)
    storage = StorageWeakRef(data.untyped_storage())
    if rank == 0:
        work = dist.all_reduce(data, async_op=True)
        data.data = one.clone()
        assert not storage.expired()
    meet("swapped")
    (work if rank == 0 else dist.all_reduce(data, async_op=True)).wait()

    dist.barrier()
    dist.group.WORLD.set_timeout(timedelta(seconds=0.2))
    if rank != VICTIM:
        with pytest.raises(dist.DistBackendError):
            dist.recv(one.clone(), VICTIM)
        with pytest.raises(dist.DistBackendError) as raised:
            dist.all_reduce(one.clone())
        assert isinstance(raised.value.__cause__, tagwire.Error)
    meet("late")
    dist.destroy_process_group()

    join(3)
    work = None if rank == VICTIM else dist.all_reduce(one.clone(), async_op=True)
    meet("posted")
    if work is not None:
        with pytest.raises(RuntimeError, match="tagwire"):
            work.get_future().wait()
        with pytest.raises(dist.DistBackendError):
            work.wait()
    dist.distributed_c10d._abort_process_group()

    join(3)
    model = nn.parallel.DistributedDataParallel(nn.Linear(64, 64))
    for _ in range(3):
        model(torch.ones(64)).sum().backward()
    anybody = dist.irecv(one.clone())
    loss = model(torch.ones(64)).sum()
    meet("forward")
    if rank == VICTIM:
        os.kill(os.getpid(), signal.SIGKILL)
    # The group's timeout is half an hour, so only the death can end these.
    with pytest.raises(RuntimeError, match=f"rank {VICTIM}"):
        loss.backward()
    with pytest.raises(dist.DistBackendError):
        anybody.wait()
    dist.destroy_process_group()

    join(2)
    dist.all_reduce(one)
    assert one.item() == 2
    dist.destroy_process_group()
    print("survived", flush=True)


context = multiprocessing.get_context("fork")
ranks = [context.Process(target=main, args=(rank, sys.argv[1])) for rank in range(3)]
for process in ranks:
    process.start()
for process in ranks:
    process.join()
assert [process.exitcode for process in ranks] == [0, 0, -signal.SIGKILL]
