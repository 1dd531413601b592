"""`python -m tagwire mpi-env`: the variables that make an MPI use the wheel's provider."""

import argparse
import shlex
from pathlib import Path

_OPEN_MPI = {
    "OMPI_MCA_pml": "cm",
    "OMPI_MCA_mtl": "ofi",
    "OMPI_MCA_mtl_ofi_provider_include": "tagwire",
}
_LIBRARIES = {
    "mpich": {"MPIR_CVAR_CH4_NETMOD": "ofi", "MPIR_CVAR_NOLOCAL": "1"},
    "openmpi": {**_OPEN_MPI, "OMPI_MCA_btl": "self,ofi", "OMPI_MCA_osc": "rdma"},
    "openmpi4": {**_OPEN_MPI, "OMPI_MCA_btl": "self", "OMPI_MCA_osc": "pt2pt"},
    "libfabric": {},
}


def main() -> None:
    """Runs the command line."""
    parser = argparse.ArgumentParser(prog="python -m tagwire")
    command = parser.add_subparsers(required=True).add_parser(
        "mpi-env",
        help="print the variables that make an MPI run on tagwire",
        description='Use it as: eval "$(python -m tagwire mpi-env mpich)"',
    )
    command.add_argument(
        "library",
        choices=_LIBRARIES,
        type=lambda name: "".join(filter(str.isalnum, name.lower())),
        help="openmpi is version 5; libfabric is for a program that calls it directly",
    )
    variables = {
        "FI_PROVIDER_PATH": str(Path(__file__).absolute().with_name("provider")),
        "FI_PROVIDER": "tagwire",
        **_LIBRARIES[parser.parse_args().library],
    }
    for name, value in variables.items():
        print(f"export {name}={shlex.quote(value)}")


if __name__ == "__main__":
    main()
