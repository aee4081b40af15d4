"""Keeps `torch.compile` out of the backend."""

from types import FunctionType
from typing import TypeVar

import torch

T = TypeVar("T")


def never_compiled(cls: type[T]) -> type[T]:
    """Makes the public methods of `cls`, and all that they call, run as plain Python.

    The compiler takes over every Python frame beneath a compiled function, also those that DDP's
    C++ starts. It would trace our pointers and NumPy arrays as if they were a model's tensors.
    """
    for name, method in list(vars(cls).items()):
        if isinstance(method, FunctionType) and not method.__name__.startswith("_"):
            setattr(cls, name, torch.compiler.disable(method))
    return cls
