"""How the ranks of a process group agree on a job's name and a rendezvous, through its store."""

import json
import os
import secrets
import socket
from typing import Any

import torch.distributed as dist

from .. import _native
from .._error import Error

#: Bytes of the launcher's job name that leave room for a group's own part.
_NAME_BYTES = 64


def _store_host(store: dist.Store) -> str | None:
    while isinstance(store, dist.PrefixStore):
        store = store.underlying_store
    return store.host if isinstance(store, dist.TCPStore) else None


def _own_host(store: dist.Store, ifname: str | None) -> str:
    """This host, as the ranks that share `store` can reach it."""
    host = _store_host(store) or os.environ.get("MASTER_ADDR") or socket.gethostname()
    try:
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
            if ifname:
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, ifname.encode())
            # This sends nothing: it asks the routing table which address faces that host.
            probe.connect((host, 1))
            address: str = probe.getsockname()[0]
    except OSError as error:
        raise Error(
            f"cannot find this host's IPv4 address towards {host} ({error}); "
            "check MASTER_ADDR and SWITCHSUM_IFNAME, or set SWITCHSUM_SWITCH",
            "settings",
        ) from error
    # A host may know its own name as a loopback address, while others know it better.
    return host if address.startswith("127.") and host != "::1" else address


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("", 0))
        return int(probe.getsockname()[1])


def _propose(options: Any, variables: dict[str, str]) -> dict[str, str]:
    launched, switch, rendezvous = _native.resolve(variables)
    job = f"{launched.encode()[:_NAME_BYTES].decode(errors='ignore')}/{options.group_id[:40]}"
    # A name that the user did not choose may be that of another job on the same switch.
    if variables.get("SWITCHSUM_JOB") != launched or not job.startswith(launched):
        job += f"-{secrets.token_hex(4)}"
    proposal = {"SWITCHSUM_JOB": job}
    if switch is None and options.group_size > 1:
        # The variables name rank 0's host, and the groups of one process can share an address.
        is_rank_zero = options.global_ranks_in_group[:1] in ([], [0])
        if not (is_rank_zero and rendezvous):
            host = _own_host(options.store, variables.get("SWITCHSUM_IFNAME"))
            rendezvous = f"{host}:{_free_port()}"
        proposal["SWITCHSUM_RENDEZVOUS"] = rendezvous
    return proposal


def agree(options: Any, variables: dict[str, str]) -> dict[str, str]:
    """`variables`, with the job's name and rendezvous that the group's first rank chose."""
    # A store can outlive a group and a run, and PyTorch then uses the same prefix again.
    prefix = f"switchsum/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}"
    generation = options.store.add(f"{prefix}/joins/{options.group_rank}", 1)
    key = f"{prefix}/proposal/{generation}"
    if options.group_rank == 0:
        options.store.set(key, json.dumps(_propose(options, variables)))
    agreed: dict[str, str] = json.loads(options.store.get(key))
    return variables | agreed
