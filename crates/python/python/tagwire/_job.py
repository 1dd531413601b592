"""The processes that a launcher has started together."""

from typing import Unpack

from . import _native
from ._collectives import Collectives
from ._endpoint import Endpoint, Settings
from ._errors import Error
from ._group import Group


class Job(Endpoint, Collectives):
    """This process's part in a job: an endpoint whose peers are named by rank, with collectives.

    It waits until every rank has joined, under `tagwire run`, `srun`, `mpiexec` or PyTorch's
    `RANK` variables. Without a launcher it is a job of one. A process joins once.
    """

    def __init__(self, **settings: Unpack[Settings]) -> None:
        native, self._group = _native.Endpoint.join(settings)
        self._adopt(native)
        self.rank, self.size = self._group.rank(), len(self._group.peers())

    @property
    def group(self) -> Group:
        """The group of all ranks, which runs the job's collectives: to split or shrink it."""
        return Group._of(self, self._group)

    def finish(self) -> None:
        """Serves the other ranks until all that live have called this, and then closes.

        It works after a failure too.
        """
        try:
            self.barrier()
        except Error:
            self._group.agree(True, None)
        self.close()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        """Finishes, or after an exception aborts."""
        if kind is None and not self._is_closed:
            self.finish()
        else:
            self.abort()
