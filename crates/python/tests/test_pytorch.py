"""The backend for PyTorch. Importing that takes seconds, so each script does much."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).with_name("pytorch")
PATIENCE = 900
QUIET = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "MASTER_ADDR": "127.0.0.1"}


@pytest.fixture(autouse=True)
def watchdog():
    """Replaces the shorter one: each test's only wait has a timeout."""


def run(*arguments, **variables):
    process = subprocess.Popen(
        [sys.executable, "-B", *map(str, arguments)],
        env={**os.environ, **QUIET, **variables},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        process_group=0,
    )
    try:
        output = process.communicate(timeout=PATIENCE)[0]
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        pytest.fail(process.communicate()[0])
    assert process.returncode == 0, output
    return output


@pytest.mark.parametrize(("ranks", "transport"), [(2, "shm"), (3, "tcp")])
def test_every_operation_agrees_with_gloo(ranks, transport, tmp_path):
    output = run(SCRIPTS / "operations.py", ranks, tmp_path, TAGWIRE_TRANSPORTS=transport)
    assert output.count("agreed") == ranks


def test_ddp_fsdp_and_dtensor_reach_the_losses_of_gloo_under_torchrun():
    torchrun = "-m torch.distributed.run --nproc-per-node=2 --local-addr=127.0.0.1"
    rendezvous = "--rdzv-backend=c10d --rdzv-endpoint=127.0.0.1:0"
    output = run(*torchrun.split(), *rendezvous.split(), SCRIPTS / "training.py")
    assert output.count("trained") == 2


def test_survivors_raise_and_build_a_new_group(tmp_path):
    assert run(SCRIPTS / "failures.py", tmp_path).count("survived") == 2


def test_pytorchs_own_tests(tmp_path):
    output = run(SCRIPTS / "upstream.py", tmp_path)
    print(output)
    assert output.count("tests passed") == 3


def test_tagwire_does_not_import_pytorch():
    run("-c", "import sys, tagwire; assert 'torch' not in sys.modules")
