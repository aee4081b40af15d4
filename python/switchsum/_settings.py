"""Arguments as the variables that they stand in for, so that one reader checks both."""

import os
from collections.abc import Mapping
from datetime import timedelta
from typing import TypedDict


class Settings(TypedDict, total=False):
    """The arguments of `Group`."""

    rank: int | None
    world_size: int | None
    switch: str | None
    job: str | None
    rendezvous: str | None
    algorithm: str | None
    slots: int | None
    lanes: int | None
    timeout: float | timedelta | None
    ifname: str | None
    key: str | None
    heartbeat_timeout: float | timedelta | None
    ports: str | None
    bits: int | None
    shm: bool | None


def printable(text: str) -> str:
    """`text` without the surrogates that stand for bytes that were not UTF-8."""
    return text.encode(errors="replace").decode()


def as_variables(settings: Mapping[str, object]) -> dict[str, str]:
    """The variables for those `settings` that are not `None`."""
    variables = {}
    for name, value in settings.items():
        if name not in Settings.__annotations__:
            known = ", ".join(Settings.__annotations__)
            raise TypeError(f"{name!r} is not a setting; use one of {known}")
        if isinstance(value, timedelta):
            value = value.total_seconds()
        if value is not None:
            prefix = "" if name in ("rank", "world_size") else "SWITCHSUM_"
            variables[prefix + name.upper()] = printable(str(value))
    return variables


def over_environment(settings: Mapping[str, object]) -> dict[str, str]:
    """The process's variables, with `settings` in place of theirs."""
    # Decoded as the Rust library does it, so that ranks in both languages read the same job name.
    environment = {
        name.decode(errors="replace"): value.decode(errors="replace")
        for name, value in os.environb.items()
    }
    given = as_variables(settings)
    if given.get("WORLD_SIZE", environment.get("WORLD_SIZE")) != environment.get("WORLD_SIZE"):
        # The launcher's count of ranks on this host says nothing of a job of another size.
        given["LOCAL_WORLD_SIZE"] = "0"
    return environment | given
