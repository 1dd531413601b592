"""What the wheel carries beside the module."""

import ctypes
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import tagwire

ROOT = Path(__file__).parents[3]


def examples():
    for page in ["README.md", "docs/python.md"]:
        blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
        blocks = [block for block in blocks if "torch" not in block]
        assert blocks, page
        yield from (pytest.param(it, id=f"{page}-{n}") for n, it in enumerate(blocks))


@pytest.mark.parametrize("example", list(examples()))
def test_the_examples_run_under_the_command(spawn, example):
    assert "Traceback" not in spawn(example, ranks=2).output()


def test_importing_needs_no_other_package(spawn):
    script = "print({'numpy', 'torch', 'asyncio'} & set(sys.modules))"
    assert spawn(script).output() == "set()\n"


@pytest.mark.parametrize(
    ("library", "setting"), [("MPICH", "MPIR_CVAR_NOLOCAL=1"), ("Open MPI", "OMPI_MCA_mtl=ofi")]
)
def test_the_variables_for_mpi_lead_to_the_provider(library, setting):
    script = 'eval "$("$0" -m tagwire mpi-env "$1")" && env'
    lines = subprocess.check_output(["sh", "-c", script, sys.executable, library], text=True)
    assert {setting, "FI_PROVIDER=tagwire"} <= set(lines.splitlines())
    folder = re.search("^FI_PROVIDER_PATH=(.*)", lines, re.MULTILINE)[1]
    assert ctypes.CDLL(f"{folder}/libtagwire-fi.so").fi_prov_ini


def test_everything_public_has_a_docstring():
    for name in tagwire.__all__:
        item = getattr(tagwire, name)
        members = [it for key, it in inspect.getmembers(item) if not key.startswith("_")]
        members = [it for it in members if inspect.isfunction(it) or isinstance(it, property)]
        assert [it for it in [item, *members] if not it.__doc__] == []
