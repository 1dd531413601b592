//! The conda-forge environments that hold other projects' programs, shared by the lanes that run
//! them against tagwire.

use std::path::PathBuf;
use std::process::Command;

use crate::needs::{Need, conda_prefix, python_source};
use crate::shell;

/// A conda-forge environment.
#[derive(Clone, Copy, Debug)]
pub struct Environment {
    name: &'static str,
    packages: &'static [&'static str],
}

/// libfabric 2.6: only the library. Debian's programs run on it with `LD_LIBRARY_PATH`.
pub const LIBFABRIC: Environment = Environment { name: "libfabric", packages: &["libfabric=2.6"] };

/// MPICH 5 on libfabric 2.6, with mpi4py.
pub const MPICH: Environment = Environment {
    name: "mpich",
    packages: &["mpich=5.0", "libfabric=2.6", "mpi4py=4.1.2", "numpy", "pip"],
};

/// Open MPI 5 on libfabric 2.6, with mpi4py.
pub const OPEN_MPI: Environment = Environment {
    name: "openmpi",
    packages: &["openmpi=5.0", "libfabric=2.6", "mpi4py=4.1.2", "numpy"],
};

/// UCX 1.22, with its headers.
pub const UCX: Environment = Environment { name: "ucx", packages: &["ucx=1.22"] };

/// The oldest Python that the wheel serves, with the tools that check, build and test it.
pub const PYTHON: Environment = Environment {
    name: "python",
    packages: &["python=3.11", "pip", "maturin", "ruff", "mypy", "pytest", "numpy"],
};

/// PyTorch 2.14 without GPU support, with `torchrun`, NumPy and pytest.
pub const PYTORCH: Environment =
    Environment { name: "pytorch", packages: &["pytorch-cpu=2.14", "numpy", "pytest", "pip"] };

/// The oldest Rust that the crates allow, with its standard library for AArch64.
pub const OLDEST_RUST: Environment = Environment {
    name: "rust",
    packages: &[
        concat!("rust=", env!("CARGO_PKG_RUST_VERSION")),
        concat!("rust-std-aarch64-unknown-linux-gnu=", env!("CARGO_PKG_RUST_VERSION")),
    ],
};

const MPI4PY_VERSION: &str = "4.1.2";

/// mpi4py's source, which has its tests. List it after [`MPICH`].
pub const MPI4PY_SOURCE: Need =
    Need::PythonSource { name: "mpi4py", version: MPI4PY_VERSION, environment: MPICH.name };

/// Where [`MPI4PY_SOURCE`] is.
pub fn mpi4py_source() -> PathBuf {
    python_source("mpi4py", MPI4PY_VERSION)
}

impl Environment {
    /// What a lane lists in order to use it.
    pub const fn need(self) -> Need {
        Need::Conda { name: self.name, packages: self.packages }
    }

    /// The folder that holds its `bin`, `include` and `lib`.
    pub fn prefix(self) -> PathBuf {
        conda_prefix(self.name)
    }

    /// The path of one of its programs.
    pub fn program(self, name: &str) -> PathBuf {
        self.prefix().join("bin").join(name)
    }

    /// A command that runs one of its programs. They find their libraries by themselves.
    pub fn command(self, name: &str) -> Command {
        shell::command(self.program(name))
    }
}
