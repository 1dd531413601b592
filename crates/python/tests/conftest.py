"""Tests of the installed wheel. Other processes are real ones, on this host."""

import contextlib
import faulthandler
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import tagwire

PATIENCE = 60
COMMAND = Path(sys.executable).with_name("tagwire")
PRELUDE = "import os, signal, sys, time, tagwire\n"

os.environ["TAGWIRE_INTERFACES"] = "lo"
os.environ["OPENBLAS_NUM_THREADS"] = "1"


@pytest.fixture(autouse=True)
def watchdog():
    """Unlike a signal, this also ends a test that hangs with the GIL."""
    faulthandler.dump_traceback_later(2 * PATIENCE, exit=True, file=sys.__stderr__)
    yield
    faulthandler.cancel_dump_traceback_later()


class Process(subprocess.Popen):
    def line(self):
        return self.stdout.readline().strip()

    def output(self, status=0):
        """What is left of its output, once it has ended with `status`."""
        self.wait(PATIENCE)
        output = self.stdout.read()
        assert self.returncode == status, output
        return output


@pytest.fixture
def spawn():
    """Starts a script, alone or as a job. It does not outlive the test."""
    processes = []

    def spawn(script, *arguments, ranks=None, **variables):
        launcher = [COMMAND, "run", "-n", str(ranks)] if ranks else []
        script = PRELUDE + textwrap.dedent(script)
        process = Process(
            [*launcher, sys.executable, "-u", "-X", "faulthandler", "-c", script, *arguments],
            env={**os.environ, "MALLOC_PERTURB_": "165", **variables},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            process_group=0,
        )
        processes.append(process)
        return process

    yield spawn
    for process in processes:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        process.stdout.close()


@pytest.fixture(params=["shm", "tcp"])
def transport(request):
    return request.param


@pytest.fixture
def endpoint():
    endpoint = tagwire.Endpoint()
    yield endpoint
    endpoint.abort()


@pytest.fixture
def own(endpoint):
    return endpoint.connect(endpoint.address)


@pytest.fixture
def partner(spawn, endpoint, transport):
    """Starts a script whose `endpoint` has this test's as its `peer`."""

    def partner(script):
        connect = f"""
            endpoint = tagwire.Endpoint(transports="{transport}")
            peer = endpoint.connect(sys.argv[1])
            endpoint.send(b"", peer, 999)
        """
        process = spawn(textwrap.dedent(connect) + textwrap.dedent(script), endpoint.address)
        peer = endpoint.recv(bytearray(), tag=999, timeout=PATIENCE).source
        return process, peer

    return partner
