"""A direct channel between the driver and each task.

Spark's own ways are slow for this: `allGather` polls once a second, and a task's result is
pickled, copied through two JVMs and seen only when the task ends.
"""

from __future__ import annotations

import os
import pickle
import secrets
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge
from typing import Any

from pyspark import cloudpickle

from .._error import Error

CONNECT_SECONDS = 10
# A host that falls silent is given up after 10 s, as in a job.
KEEPALIVE = {"TCP_KEEPIDLE": 4, "TCP_KEEPINTVL": 2, "TCP_KEEPCNT": 3}


def dumps(value: object) -> bytes:
    """Pickles as Spark does, so that classes from the user's script travel."""
    return bytes(cloudpickle.dumps(value))  # type: ignore[no-untyped-call]


class Closed:
    """The last message of every channel."""


@dataclass(frozen=True)
class Address:
    """Where the driver listens, and the secret that only this job's tasks have."""

    host: str
    port: int
    secret: bytes = field(repr=False)


class Channel:
    """One end of a connection that carries Python objects."""

    def __init__(self, stream: socket.socket) -> None:
        stream.settimeout(None)
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        stream.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in KEEPALIVE.items():
            if hasattr(socket, name):
                stream.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
        self.host: str = stream.getsockname()[0]
        self._stream = stream
        self._connection: Connection[Any, Any] = Connection(os.dup(stream.fileno()))

    @classmethod
    def connect(cls, address: Address) -> Channel:
        """A task's channel to the driver."""
        try:
            stream = socket.create_connection((address.host, address.port), CONNECT_SECONDS)
        except OSError as error:
            raise Error(
                f"a task cannot reach the driver at {address.host}:{address.port} ({error}); if a "
                "firewall is in the way, set spark.switchsum.port to a port that it lets through",
                "unreachable",
            ) from None
        channel = cls(stream)
        answer_challenge(channel._connection, address.secret)
        deliver_challenge(channel._connection, address.secret)
        return channel

    def authenticate(self, secret: bytes) -> None:
        """The driver's half of the proof. Nothing is unpickled before it."""
        deliver_challenge(self._connection, secret)
        answer_challenge(self._connection, secret)

    def send(self, message: object) -> None:
        """Sends to a peer that may be gone, which its `Closed` will tell."""
        data = dumps(message)
        with suppress(OSError):
            self._connection.send_bytes(data)

    def receive(self) -> Any:
        try:
            data = self._connection.recv_bytes()
        except (EOFError, OSError):
            return Closed()
        return pickle.loads(data)

    def peer(self) -> str:
        """The address of the other end."""
        return str(self._stream.getpeername()[0])

    def has_message(self, seconds: float = 0) -> bool:
        return self._connection.poll(seconds)

    def shutdown(self) -> None:
        """Wakes whoever reads at either end."""
        with suppress(OSError):
            self._stream.shutdown(socket.SHUT_RDWR)

    def __enter__(self) -> Channel:
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()
        self._stream.close()


class Listener:
    """The driver's end of every channel. A channel's thread hands its messages to `deliver`."""

    def __init__(
        self, bind: str, host: str, port: int, deliver: Callable[[Channel, object], None]
    ) -> None:
        try:
            self._socket = socket.create_server((bind, port), backlog=1024)
        except OSError as error:
            raise Error(
                f"the driver cannot listen at {bind}:{port} ({error}); it needs an IPv4 "
                "spark.driver.bindAddress, and spark.switchsum.port must be free or 0",
                "network",
            ) from None
        self.address = Address(host, self._socket.getsockname()[1], secrets.token_bytes(32))
        self._deliver = deliver
        self._channels: list[Channel] = []
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._accept, daemon=True)
        self._thread.start()

    def _accept(self) -> None:
        while not self._closing.is_set():
            try:
                channel = Channel(self._socket.accept()[0])
            except OSError:
                # Out of descriptors, perhaps; the socket stays ready, so do not spin on it.
                self._closing.wait(0.05)
                continue
            self._channels.append(channel)
            threading.Thread(target=self._read, args=(channel,), daemon=True).start()

    def _read(self, channel: Channel) -> None:
        with channel:
            try:
                channel.authenticate(self.address.secret)
            except (AuthenticationError, AssertionError, EOFError, OSError):
                return
            message = None
            while not isinstance(message, Closed):
                try:
                    message = channel.receive()
                except Exception as error:
                    message = error
                self._deliver(channel, message)
            # The driver's own thread may be sending, so the descriptors must not be reused yet.
            self._closing.wait()

    def close(self) -> None:
        self._closing.set()
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._thread.join(1)
        self._socket.close()
        for channel in self._channels:
            channel.shutdown()
