"""Runs PyTorch's own tests of its backends, with tagwire standing in for Gloo, on three ranks."""

import os
import sys
import time
import traceback
import types
import unittest
from datetime import timedelta

os.environ.update(BACKEND="gloo", WORLD_SIZE="3")

import torch.distributed as dist
import torch.multiprocessing as mp
from torch.testing._internal.common_distributed import initialize_temp_directories
from torch.testing._internal.distributed import distributed_test as suite

import tagwire.torch

WORDING = "it demands the wording of Gloo's errors"
LEFT_OUT = {
    "test_monitored_barrier_gloo": WORDING,
    "test_monitored_barrier_gloo_rank_0_timeout": WORDING,
    "test_monitored_barrier_gloo_subgroup": WORDING,
    "test_monitored_barrier_wait_all_ranks": WORDING,
    "test_ddp_logging_data_cpu": "it demands that the backend calls itself Gloo",
    "test_barrier_timeout_full_group": "it times each rank, and here the first timeout ends all",
    "test_barrier_timeout_global": "the same",
    "test_barrier_timeout_group": "the same",
}
LEAST_PASSED = 85


class Tests(suite.TestDistBackend, suite.DistributedTest._DistTestBase):
    pass


def applies(name, rank, folder):
    """Runs one test. Those that need a GPU or another backend skip themselves."""
    test = Tests(name)
    test.rank, test.file_name = rank, f"{folder}/{name}"
    method = getattr(test, name)
    if getattr(method, "__unittest_skip__", False):
        return False
    timeout = timedelta(seconds=60)
    dist.init_process_group("gloo", test.init_method, timeout, world_size=3, rank=rank)
    assert isinstance(dist.group.WORLD, tagwire.torch.ProcessGroup)
    # Each test has files of its own for the suite's barrier.
    os.environ["TEMP_DIR"] = f"{folder}/{name}.files"
    for part in ("barrier", "test_dir", "init_dir"):
        os.makedirs(f"{os.environ['TEMP_DIR']}/{part}", exist_ok=True)
    suite.Barrier.barrier_id = 0
    try:
        method()
        return True
    except unittest.SkipTest:
        return False
    except SystemExit as skip:
        if skip.code not in {it.exit_code for it in suite.TEST_SKIPS.values()}:
            raise
        return False
    finally:
        if dist.is_initialized():
            dist.destroy_process_group()


def main(rank, folder):
    names = [it for it in dir(Tests) if it.startswith("test_") and it not in LEFT_OUT]
    passed, failed = 0, []
    for name in names:
        try:
            passed += applies(name, rank, folder)
        except Exception:
            failed.append(name)
            print(f"{name} failed on rank {rank}:\n{traceback.format_exc(-3)}", flush=True)
    assert not failed, failed
    assert passed >= LEAST_PASSED, passed
    print(f"{passed} tests passed, of {len(names)}; the others do not apply", flush=True)


dist.Backend._ensure_backend_registered("gloo")
dist.Backend._plugins["GLOO"] = dist.Backend._plugins["TAGWIRE"]
dist.Backend.backend_type_map["gloo"] = dist.Backend.backend_type_map["tagwire"]
# It would look for the events that Gloo gives the profiler, and tagwire gives none.
suite.PROFILING_SUPPORTED_BACKENDS = suite.SEND_RECV_PROFILING_SUPPORTED_BACKENDS = []
# The suite's barrier polls ten times a second.
suite.time = types.SimpleNamespace(**vars(time))
suite.time.sleep = lambda seconds: time.sleep(0.005 if seconds == 0.1 else seconds)
initialize_temp_directories()
mp.start_processes(main, (sys.argv[1],), 3, start_method="fork")
