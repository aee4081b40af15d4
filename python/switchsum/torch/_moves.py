"""Plans for the calls that only move elements."""

from collections.abc import Sequence

from torch import Tensor

from .._call import Call, Route
from ._tensors import Parts, check, check_alike, copies, listed, prepare, scratch


def broadcast(tensor: Tensor, root: int, rank: int) -> Call:
    return prepare("broadcast", tensor, tensor, root=root, is_written=rank != root)


def all_to_all(input: Parts, sends: Sequence[int], output: Parts, receives: Sequence[int]) -> Call:
    """The counts are elements."""
    # A list, so that a tensor which is both is seen to overlap itself, and is copied.
    call = prepare("all_to_all", listed(input), output)
    unit = listed(output)[0].element_size() if call.data_type == "u8" else 1
    call.route = Route(None, 0, [it * unit for it in sends], [it * unit for it in receives])
    return call


def sizes(tensors: Sequence[Tensor]) -> list[int]:
    return [it.numel() for it in tensors]


def split(tensor: Tensor, rows: Sequence[int], ranks: int) -> list[int]:
    """The elements in each rank's part of `tensor`, which is cut along its first axis."""
    length = len(tensor) if tensor.dim() else 1
    parts = list(rows) or [length // ranks] * ranks
    if len(parts) != ranks or min(parts) < 0 or sum(parts) != length:
        raise ValueError(
            f"all_to_all_single cannot cut {length} rows into {list(rows) or 'equal parts'} for "
            f"{ranks} ranks; give a split size for each rank, which come to {length}"
        )
    return [it * tensor.shape[1:].numel() for it in parts]


def all_gather(input: Tensor, shares: Sequence[Tensor], rank: int) -> Call:
    counts = sizes(shares)
    if counts[rank] != input.numel():
        raise ValueError(
            f"all_gather got {input.numel()} elements from rank {rank}, whose tensor in the list "
            f"has {counts[rank]}"
        )
    if len(set(counts)) == 1:
        return prepare("all_gather", input, shares)
    return all_to_all([input] * len(shares), [input.numel()] * len(shares), shares, counts)


# The root's link bounds a gather or a scatter, so the next two lose no time by sending everything
# to everyone. Unlike the host agent's own, they work in jobs whose ranks have no connections.


def gather(input: Tensor, output: Sequence[Tensor], ranks: int) -> Call:
    """An all-gather whose result only the root keeps."""
    check("gather", input)
    if len(output) > 1:
        check_alike("gather", [input, *output], in_size=True)
    return prepare("all_gather", input, output or scratch(input.dtype, ranks, input.numel()))


def scatter(given: Sequence[Tensor], output: Tensor, root: int, rank: int, ranks: int) -> Call:
    """A broadcast of all shares, of which each rank keeps its own."""
    check("scatter", output)
    check_alike("scatter", [output, *given], in_size=True)
    shares = scratch(output.dtype, ranks, output.numel())
    call = prepare("broadcast", shares, shares, root=root)
    if given:
        call.copy_in, _ = copies("scatter", given, shares.view(-1), is_written=False)
    _, call.copy_back = copies("scatter", output, shares[rank], is_written=True)
    return call


def message(name: str, tensor: Tensor, peer: int | None, tag: int) -> Call:
    """A `send` or a `recv`."""
    nothing = scratch(tensor.dtype, 0)
    call = prepare(name, tensor, nothing) if name == "send" else prepare(name, nothing, tensor)
    call.route = Route(peer, tag)
    return call
