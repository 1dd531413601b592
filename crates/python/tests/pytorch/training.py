"""Trains in each of PyTorch's ways, on Gloo and on tagwire, and compares the losses."""

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module


def ddp(model, group):
    return nn.parallel.DistributedDataParallel(model, process_group=group, bucket_cap_mb=0.01)


def fsdp(model, group):
    mesh = DeviceMesh.from_group(group, "cpu")
    fully_shard(model[0], mesh=mesh)
    return fully_shard(model, mesh=mesh)


def tensor_parallel(model, group):
    plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
    return parallelize_module(model, DeviceMesh.from_group(group, "cpu"), plan)


def losses(wrap, group):
    torch.manual_seed(1)
    model = wrap(nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 8)), group)
    optimizer, found = torch.optim.SGD(model.parameters(), lr=0.1), []
    torch.manual_seed(2 if wrap is tensor_parallel else 2 + dist.get_rank())
    inputs, targets = torch.randn(16, 64), torch.randn(16, 8)
    for _ in range(10):
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(inputs), targets)
        loss.backward()
        optimizer.step()
        found.append(loss.item())
    return found


dist.init_process_group("tagwire")
gloo = dist.new_group(backend="gloo")
mixed = dist.new_group(backend="cpu:tagwire,cuda:gloo")
for wrap in (ddp, fsdp, tensor_parallel):
    expected = losses(wrap, gloo)
    assert expected[-1] < expected[0], expected
    for group in (dist.group.WORLD, mixed):
        torch.testing.assert_close(losses(wrap, group), expected, rtol=1e-5, atol=0)
dist.destroy_process_group()
print("trained")
