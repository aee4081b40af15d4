"""A stand-in for a GPU. Its streams are threads, and a copy waits for its turn on one."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import torch
from torch.utils._pytree import tree_map_only

from switchsum.torch import _staging

_current = threading.local()


class Event:
    def __init__(self, future):
        self.synchronize = future.result


class Stream:
    def __init__(self):
        self.launch = ThreadPoolExecutor(1).submit
        #: The elements of each copy that it has made.
        self.copies = []

    def record_event(self):
        return Event(self.launch(lambda: None))

    def wait_event(self, event):
        self.launch(event.synchronize)

    def copy(self, target, source):
        with torch._C._DisableTorchDispatch(), torch.inference_mode():
            target.copy_(source)
        self.copies.append(target.numel())


class Device:
    def __init__(self):
        self.default, self.outward, self.inward = Stream(), Stream(), Stream()

    def current_stream(self):
        return getattr(_current, "stream", self.default)

    @contextlib.contextmanager
    def on(self, stream):
        _current.stream = stream
        yield
        del _current.stream

    def pinned(self, shape, dtype):
        # Stale, as memory that is used again would be.
        return torch.full(shape, 77, dtype=dtype)


DEVICE = Device()


class OnDevice(torch.Tensor):
    """Allows views, and copies that do not block. `memory` is the test's own way in."""

    is_cpu = False
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, memory):
        tensor = torch.Tensor._make_subclass(cls, memory)
        tensor.memory = memory
        return tensor

    @classmethod
    def __torch_dispatch__(cls, function, types, arguments=(), options=None):
        plain = tree_map_only(cls, lambda it: it.memory, arguments)
        if function is torch.ops.aten.copy_.default:
            assert plain[2], "the copy would block"
            stream = DEVICE.current_stream()
            stream.launch(stream.copy, *plain[:2])
            return arguments[0]
        assert function.is_view or function is torch.ops.aten.new_empty.default, function
        return tree_map_only(torch.Tensor, cls, function(*plain, **(options or {})))


def install(piece_bytes):
    _staging.device_of = lambda name, tensors: DEVICE
    _staging.PIECE_BYTES = piece_bytes
