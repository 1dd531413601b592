"""The wheel's build backend: maturin, once cargo has built what else the wheel carries.

maturin builds one crate, and takes other files from the folder `tool.maturin.data`. Its
options `--profile` and `--features` apply to the command and the provider too.
"""

import argparse
import json
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import maturin
from maturin import (  # noqa: F401  (hooks of PEP 517)
    build_sdist,
    get_requires_for_build_sdist,
    get_requires_for_build_wheel,
)

_DATA = Path(maturin.get_config()["data"])
_PLACES = {
    "tagwire": "scripts/tagwire",
    "libtagwire_fi.so": "platlib/tagwire/provider/libtagwire-fi.so",
}


def build_wheel(
    wheel_directory: str,
    config_settings: Mapping[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    """Builds the wheel, and returns its name."""
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--profile", default="release")
    parser.add_argument("--features", default="")
    options, _ = parser.parse_known_args(maturin.get_maturin_pep517_args(config_settings))
    cargo = ["cargo", "build", "--locked", "--message-format=json-render-diagnostics"]
    cargo += ["--package=tagwire-cli", "--package=tagwire-ofi-provider"]
    cargo += [f"--profile={options.profile}", f"--features={options.features}"]
    messages = subprocess.run(cargo, check=True, stdout=subprocess.PIPE).stdout.splitlines()
    built = [Path(it) for line in messages for it in json.loads(line).get("filenames", [])]
    by_name = {path.name: path for path in built}
    for name, place in _PLACES.items():
        (_DATA / place).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(by_name[name], _DATA / place)
    return maturin.build_wheel(wheel_directory, config_settings, metadata_directory)


def prepare_metadata_for_build_wheel(
    metadata_directory: str, config_settings: Mapping[str, Any] | None = None
) -> str:
    """Writes the metadata without building anything."""
    _DATA.mkdir(parents=True, exist_ok=True)
    return maturin.prepare_metadata_for_build_wheel(metadata_directory, config_settings)
