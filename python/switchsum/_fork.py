"""Keeps a forked child from holding its parent's connections open.

Ranks learn of a death when the dead rank's connections close. A DataLoader's workers outlive a
killed rank by seconds, and with their copies of its sockets it would seem only to be silent.
"""

import contextlib
import os
import socket
import stat

from . import _native

#: Each open group, and the port of the controller that this process runs for it, if it does.
_groups: dict[_native.Group, int | None] = {}
#: While forking: the groups' descriptors, each with its inode in case its number is reused.
_connections: set[tuple[int, int]] = set()


def disown_in_children(group: _native.Group, variables: dict[str, str]) -> None:
    config = _native.Config(variables)
    is_here = not config.switch and group.rank == 0
    _groups[group] = config.controller.port if is_here and config.controller else None


def forget(group: _native.Group) -> None:
    _groups.pop(group, None)


def _note_connections() -> None:
    _connections.clear()
    for descriptor in [it for group in list(_groups) for it in group.descriptors()]:
        with contextlib.suppress(OSError):
            _connections.add((descriptor, os.fstat(descriptor).st_ino))


def _is_connection(descriptor: int) -> bool:
    status = os.fstat(descriptor)
    if not stat.S_ISSOCK(status.st_mode):
        return False
    # Saying that it is non-blocking keeps Python from making it so, for the parent too.
    kind = socket.SOCK_STREAM | getattr(socket, "SOCK_NONBLOCK", 0)
    with socket.socket(socket.AF_INET, kind, 0, os.dup(descriptor)) as it:
        if it.getsockopt(socket.SOL_SOCKET, socket.SO_TYPE) != socket.SOCK_STREAM:
            return False
        is_hosted = it.getsockname()[1:] in [(port,) for port in _groups.values()]
        return is_hosted or (descriptor, status.st_ino) in _connections


def _disown() -> None:
    if not _groups:
        return
    with contextlib.suppress(OSError), open(os.devnull) as nothing:
        for descriptor in map(int, os.listdir("/dev/fd")):
            with contextlib.suppress(OSError):
                if _is_connection(descriptor):
                    # The number stays taken, since the group's remains still hold it.
                    os.dup2(nothing.fileno(), descriptor, inheritable=False)
    _groups.clear()


os.register_at_fork(before=_note_connections, after_in_child=_disown)
