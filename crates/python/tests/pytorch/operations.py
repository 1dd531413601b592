"""Runs each operation on Gloo and on tagwire with the same random tensors, and compares."""

import itertools
import random
import sys

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch.distributed import ReduceOp

INTEGERS = [torch.uint8, torch.int8, torch.int32, torch.int64]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
DTYPES = [*INTEGERS, *FLOATS, torch.bool, torch.complex64]
ORDERED = [ReduceOp.SUM, ReduceOp.PRODUCT, ReduceOp.MIN, ReduceOp.MAX]
BITWISE = [ReduceOp.BAND, ReduceOp.BOR, ReduceOp.BXOR]


class Case:
    """The same on every rank, but for the elements. Those are small, so every sum is exact."""

    def __init__(self, seed, dtype, group):
        draw = self.draw = random.Random(seed)
        self.rank, self.size, self.dtype = dist.get_rank(), dist.get_world_size(), dtype
        self.shape = draw.choice([(1,), (7, 3), (2, 5, 3), (draw.randrange(1, 100_000),)])
        self.root, self.is_strided = draw.randrange(self.size), draw.random() < 0.3
        ops = ORDERED + BITWISE * (dtype in INTEGERS)
        self.op = ReduceOp.SUM if dtype.is_complex else draw.choice(ops)
        self.how = {"group": group, "async_op": draw.random() < 0.5}
        self.elements = torch.Generator().manual_seed(seed * 100 + self.rank)
        # Gloo ignores strides in some calls, so it always gets dense tensors.
        self.is_strided &= dist.get_backend(group) != "gloo"

    def tensor(self, rows=None):
        shape = self.shape if rows is None else (rows, *self.shape[1:])
        dense = torch.randint(0, 4, shape, generator=self.elements).to(self.dtype)
        return torch.stack([dense, dense], -1)[..., 0] if self.is_strided else dense

    def whole(self):
        return self.tensor(self.size * self.shape[0])

    def each(self):
        return [self.tensor() for _ in range(self.size)]

    def call(self, operation, *arguments, **options):
        work = operation(*arguments, **options, **self.how)
        if work is not None:
            work.wait()


def broadcast(c):
    c.call(dist.broadcast, data := c.tensor(), c.root)
    return data


def all_reduce(c):
    c.call(dist.all_reduce, data := c.tensor(), c.op)
    return data


def all_reduce_by_future(c):
    work = dist.all_reduce(data := c.tensor(), c.op, c.how["group"], async_op=True)
    return [work.get_future().wait(), data]


def all_reduce_coalesced(c):
    with dist._coalescing_manager(c.how["group"]):
        for tensor in (data := [c.tensor(), c.tensor(3)]):
            dist.all_reduce(tensor, c.op, c.how["group"])
    return data


def reduce(c):
    c.call(dist.reduce, data := c.tensor(), c.root, c.op)
    return data if c.rank == c.root else None


def all_gather(c):
    c.call(dist.all_gather, out := c.each(), c.tensor())
    return out


def all_gather_single(c):
    c.call(dist.all_gather_single, out := c.whole(), c.tensor())
    return out


def all_gather_in_place(c):
    out = c.whole()
    c.call(dist.all_gather_single, out, out.chunk(c.size)[c.rank])
    return out


def gather(c):
    out = c.each() if c.rank == c.root else None
    c.call(dist.gather, c.tensor(), out, c.root)
    return out


def scatter(c):
    c.call(dist.scatter, out := c.tensor(), c.each() if c.rank == c.root else None, c.root)
    return out


def reduce_scatter(c):
    c.call(dist.reduce_scatter, out := c.tensor(), c.each(), c.op)
    return out


def reduce_scatter_single(c):
    c.call(dist.reduce_scatter_single, out := c.tensor(), c.whole(), c.op)
    return out


def all_to_all(c):
    c.call(dist.all_to_all, out := c.each(), c.each())
    return out


def all_to_all_single(c):
    c.call(dist.all_to_all_single, out := c.whole(), c.whole())
    return out


def all_to_all_uneven(c):
    rows = [[c.draw.randrange(5) for _ in range(c.size)] for _ in range(c.size)]
    sent, received = rows[c.rank], [row[c.rank] for row in rows]
    out = c.tensor(sum(received))
    c.call(dist.all_to_all_single, out, c.tensor(sum(sent)), received, sent)
    return out


def ring(c):
    group, out, left = c.how["group"], c.tensor(), (c.rank - 1) % c.size
    sending = dist.isend(c.tensor(), (c.rank + 1) % c.size, group, tag=c.root)
    names_source = c.how["async_op"] or "," in dist.get_backend(group)
    source = dist.recv(out, left if names_source else None, group, tag=c.root)
    sending.wait()
    c.call(dist.barrier)
    return [out, source]


def batch(c):
    group, out = c.how["group"], c.tensor()
    sending = dist.P2POp(dist.isend, c.tensor(), (c.rank + 1) % c.size, group)
    receiving = dist.P2POp(dist.irecv, out, (c.rank - 1) % c.size, group)
    for work in dist.batch_isend_irecv([sending, receiving]):
        work.wait()
    return out


def objects(c):
    group, own, everyone = c.how["group"], c.tensor(), [None] * c.size
    dist.all_gather_object(everyone, own, group)
    dist.broadcast_object_list(shared := [own, c.rank], c.root, group)
    dist.scatter_object_list(part := [None], everyone[::-1], c.root, group)
    return [everyone, shared, part]


def sparse(c):
    if c.dtype != torch.float32:
        return None
    c.call(dist.all_reduce, data := c.tensor().to_sparse())
    return data.to_dense()


def average(c):
    if c.dtype not in (torch.float32, torch.float64):
        return None
    c.call(dist.all_reduce, data := c.tensor().mul_(c.size), ReduceOp.AVG)
    return data


OPERATIONS = [
    *(broadcast, all_reduce, all_reduce_by_future, all_reduce_coalesced, reduce, all_gather),
    *(all_gather_single, all_gather_in_place, gather, scatter, reduce_scatter, all_to_all),
    *(reduce_scatter_single, all_to_all_single, all_to_all_uneven, ring, batch, objects),
    *(sparse, average),
]
# Gloo has no others.
ON_COMPLEX = [broadcast, all_reduce, all_gather, all_gather_single, all_to_all_single, ring]


def main(rank, size, folder):
    # Nothing has imported tagwire: PyTorch finds it by its entry point.
    dist.init_process_group("tagwire", f"file://{folder}/store", rank=rank, world_size=size)
    gloo = dist.new_group(backend="gloo")
    # Gloo stands in for NCCL, which needs a GPU.
    mixed = dist.new_group(backend="cpu:tagwire,cuda:gloo")
    cpu, cuda = (mixed._get_backend(torch.device(it)) for it in ("cpu", "cuda"))
    assert (cpu.name(), cuda.name()) == ("tagwire", "gloo")
    # Reading an inherited property can crash.
    assert True not in [getattr(cpu, it) for it in dir(cpu) if it.startswith("supports_")]
    assert cpu.options.backend == "tagwire"
    cases = itertools.product([None, None, mixed], OPERATIONS, DTYPES)
    for seed, (ours, operation, dtype) in enumerate(cases):
        if dtype.is_complex and operation not in ON_COMPLEX:
            continue
        if ours is mixed and dtype is not torch.float32:
            continue
        expected, found = (operation(Case(seed, dtype, group)) for group in (gloo, ours))
        name = f"{operation.__name__} of {dtype}, seed {seed}"
        torch.testing.assert_close(found, expected, rtol=0, atol=0, msg=lambda it, n=name: n + it)

    members = [0, size - 1]
    subgroup, total = dist.new_group(members), torch.tensor([rank])
    if rank in members:
        dist.all_reduce(total, group=subgroup)
        assert (total.item(), dist.get_backend(subgroup)) == (size - 1, "tagwire")
    dist.monitored_barrier()
    dist.monitored_barrier(mixed)
    dist.destroy_process_group()
    print("agreed", flush=True)


if __name__ == "__main__":
    size = int(sys.argv[1])
    mp.start_processes(main, (size, sys.argv[2]), size, start_method="fork")
