"""A backend for `torch.distributed`, for tensors on the CPU.

>>> import torch.distributed, tagwire.torch  # PyTorch 2.14 needs no import
>>> torch.distributed.init_process_group("tagwire")
"""

import torch.distributed as dist

from ._member import NAME
from ._process_group import ProcessGroup, create

__all__ = ["ProcessGroup", "register"]


def register() -> None:
    """Makes the name `tagwire` known to PyTorch. Importing this module has done so."""
    if NAME not in dist.Backend.backend_list:
        dist.Backend.register_backend(NAME, create, extended_api=True, devices=["cpu"])


register()
