"""Keeps a forked child from holding its parent's control connections open.

Ranks learn of a death when the dead rank's connection closes. A DataLoader's workers outlive a
killed rank by seconds, and with their copies of its socket it would seem only to be silent.
"""

import contextlib
import os
import socket
import stat

from . import _native

#: For each open group, its controller's address and whether this process runs that controller.
_controllers: dict[int, tuple[tuple[str, int], bool]] = {}


def disown_in_children(member: object, variables: dict[str, str], rank: int) -> None:
    config = _native.Config(variables)
    if address := config.controller:
        with contextlib.suppress(OSError):
            controller = (socket.gethostbyname(address.host), address.port)
            _controllers[id(member)] = (controller, not config.switch and rank == 0)


def forget(member: object) -> None:
    _controllers.pop(id(member), None)


def _is_control(descriptor: int) -> bool:
    if not stat.S_ISSOCK(os.fstat(descriptor).st_mode):
        return False
    # Saying that it is non-blocking keeps Python from making it so, for the parent too.
    kind = socket.SOCK_STREAM | getattr(socket, "SOCK_NONBLOCK", 0)
    with socket.socket(socket.AF_INET, kind, 0, os.dup(descriptor)) as it:
        own = it.getsockname()
        if it.getsockopt(socket.SOL_SOCKET, socket.SO_TYPE) != socket.SOCK_STREAM:
            return False
        hosted = [(port,) for (_, port), is_here in _controllers.values() if is_here]
        return own[1:] in hosted or any(it.getpeername() == at for at, _ in _controllers.values())


def _disown() -> None:
    if not _controllers:
        return
    with contextlib.suppress(OSError), open(os.devnull) as nothing:
        for descriptor in map(int, os.listdir("/dev/fd")):
            with contextlib.suppress(OSError):
                if _is_control(descriptor):
                    # The number stays taken, since the group's remains still hold it.
                    os.dup2(nothing.fileno(), descriptor, inheritable=False)
    _controllers.clear()


os.register_at_fork(after_in_child=_disown)
