"""How the ranks of a process group agree on a job's name and a rendezvous, through its store.

The group's first rank chooses them. A store can outlive a group and a run, and PyTorch then uses
the same keys again, so whatever is in it may be stale. Each other rank therefore posts a request
with a random key, and the first rank answers requests until the job has formed.
"""

import contextlib
import json
import os
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from typing import Any

import torch.distributed as dist

from .. import _native
from .._error import Error
from .._group import Group

Variables = dict[str, str]

#: Bytes of the launcher's job name that leave room for a group's own part.
_NAME_BYTES = 64
_REQUESTS = "switchsum/requests"
_RENDEZVOUS = "SWITCHSUM_RENDEZVOUS"
#: In a proposal: the rendezvous is on the store's host, which each rank knows its own way to.
_AT_STORE = "at the store"
#: In a proposal: its rank answers requests. Those of version 0.1 do not.
_ANSWERS = "answers requests"
_PROCESS = secrets.token_hex(8)


def join(options: Any, variables: Variables) -> Group:
    """Joins the job that the group's first rank chose."""
    store = options.store
    # Where ranks of version 0.1 write and read the proposal.
    prefix = f"switchsum/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}"
    counted_key = f"{prefix}/proposal/{store.add(f'{prefix}/joins/{options.group_rank}', 1)}"
    if options.group_rank > 0:
        proposal = _request(store, options.group_rank, counted_key)
        return Group._joined(_accept(options, proposal, variables))
    proposal, rendezvous = _propose(options, variables)
    store.set(counted_key, json.dumps(proposal))
    has_joined = threading.Event()
    answering = threading.Thread(target=_answer, args=(store, proposal, has_joined), daemon=True)
    answering.start()
    try:
        group = Group._joined(variables | proposal)
    finally:
        has_joined.set()
        answering.join()
    group._member.rendezvous = rendezvous
    return group


def _pauses() -> Iterator[float]:
    """Seconds between looks at the store."""
    yield from (0.001 * 1.5**turn for turn in range(10))
    while True:
        yield 0.05


def _request(store: Any, rank: int, counted_key: str) -> Variables:
    key = f"switchsum/answer/{secrets.token_hex(8)}"
    store.append(_REQUESTS, f"{_PROCESS}-{os.getpid()}-{rank} {key}\n")
    seconds = store.timeout.total_seconds()
    deadline, pauses = time.monotonic() + seconds, _pauses()
    while not store.check([key]):
        if store.check([counted_key]) and _ANSWERS not in json.loads(store.get(counted_key)):
            key = counted_key
        elif seconds and time.monotonic() > deadline:
            message = f"the first rank of the process group has not come after {seconds:g} s"
            raise Error(message, "timeout")
        time.sleep(next(pauses))
    proposal: Variables = json.loads(store.get(key))
    return proposal


def _answer(store: dist.Store, proposal: Variables, has_joined: threading.Event) -> None:
    # A rank that asks again has joined and left already, and is asking for the next group.
    answered: set[str] = set()
    pauses = _pauses()
    # If the store is lost, the other ranks raise that error.
    with contextlib.suppress(RuntimeError):
        while not has_joined.wait(next(pauses)):
            lines = store.get(_REQUESTS).decode().splitlines() if store.check([_REQUESTS]) else []
            for asker, key in dict(line.split() for line in lines).items():
                if asker not in answered and not store.check([key]):
                    store.set(key, json.dumps(proposal))
                    answered.add(asker)


def _propose(options: Any, variables: Variables) -> tuple[Variables, _native.Rendezvous | None]:
    config = _native.Config(variables)
    job = f"{config.job.encode()[:_NAME_BYTES].decode(errors='ignore')}/{options.group_id[:40]}"
    # A name that the user did not choose may be that of another job on the same switch.
    if variables.get("SWITCHSUM_JOB") != config.job or not job.startswith(config.job):
        job += f"-{secrets.token_hex(4)}"
    proposal = {"SWITCHSUM_JOB": job, _ANSWERS: "yes"}
    if config.switch or options.group_size == 1:
        return proposal, None
    # The variable names rank 0's host, and the groups of one process can share an address.
    if variables.get(_RENDEZVOUS, "").strip() and _starts_with_rank_zero(options):
        return proposal | {_RENDEZVOUS: variables[_RENDEZVOUS]}, None
    store_host = _store_host(options.store)
    chosen, known = config.source_address(), store_host or socket.gethostname()
    known = "localhost" if known == "::1" else known
    host = chosen or _address_towards(known)
    if host.startswith("127.") and not chosen:
        # Other hosts cannot use the loopback address by which this one knows its own name.
        host = known
        proposal |= {_AT_STORE: "yes"} if store_host else {}
    rendezvous = config.open_rendezvous("0.0.0.0")
    return proposal | {_RENDEZVOUS: f"{host}:{rendezvous.port}"}, rendezvous


def _accept(options: Any, proposal: Variables, variables: Variables) -> Variables:
    """`variables` with the proposal, whose rendezvous is put as this host can reach it."""
    agreed = variables | proposal
    if _RENDEZVOUS in proposal and (meeting := _native.Config(agreed).controller):
        host = _store_host(options.store)
        if _AT_STORE in proposal and host and ":" not in host:
            agreed[_RENDEZVOUS] = f"{host}:{meeting.port}"
        elif meeting.is_always_loopback and _starts_with_rank_zero(options):
            own = _native.Config(variables).controller or meeting
            agreed[_RENDEZVOUS] = f"{own.host}:{meeting.port}"
    return agreed


def _starts_with_rank_zero(options: Any) -> bool:
    return options.global_ranks_in_group[:1] in ([], [0])


def _store_host(store: dist.Store) -> str | None:
    while isinstance(store, dist.PrefixStore):
        store = store.underlying_store
    return store.host if isinstance(store, dist.TCPStore) else os.environ.get("MASTER_ADDR")


def _address_towards(host: str) -> str:
    """The address of this host that faces `host`."""
    try:
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
            # This sends nothing: it only asks the routing table.
            probe.connect((host, 1))
            return str(probe.getsockname()[0])
    except OSError as error:
        raise Error(
            f"cannot find this host's IPv4 address towards {host} ({error}); "
            "check MASTER_ADDR, or set SWITCHSUM_IFNAME or SWITCHSUM_SWITCH",
            "settings",
        ) from error
