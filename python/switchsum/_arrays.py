"""From NumPy arrays to calls on bytes."""

import operator
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._call import Bytes, Call, Copy

#: The types that can be reduced, by the name that NumPy, ml_dtypes and PyTorch give them.
TYPES = {
    "float32": "f32",
    "float16": "f16",
    "bfloat16": "bf16",
    "float64": "f64",
    "int8": "i8",
    "uint8": "u8",
    "int16": "i16",
    "int32": "i32",
    "int64": "i64",
    "bool": "bool",
}


def wire_type(collective: str, name: str) -> str:
    """The type that elements called `name` travel as. Any type can be moved, as bytes."""
    if name in TYPES or collective not in ("all_reduce", "reduce", "reduce_scatter"):
        return TYPES.get(name, "u8")
    raise TypeError(f"{collective} does not support {name}; convert to one of {', '.join(TYPES)}")


def checked_root(root: int, world_size: int, role: str = "the root") -> int:
    if not 0 <= operator.index(root) < world_size:
        raise ValueError(f"{role} is {root}, and must be from 0 to {world_size - 1}")
    return root


def checked_bits(bits: int | None) -> int | None:
    """The host agent knows which numbers are widths."""
    if bits is None or isinstance(bits, int | np.integer):
        return bits
    raise TypeError(f"bits is {bits!r}, and must be 32, 16 or 8")


# NumPy works a name out anew each time, which takes longer than the rest of a small call.
@lru_cache(maxsize=64)
def _name(dtype: np.dtype[Any]) -> str:
    return dtype.name


def checked_array(collective: str, array: object) -> NDArray[Any]:
    if not isinstance(array, np.ndarray):
        raise TypeError(
            f"{collective} works in place on a NumPy array, and got {type(array).__name__}; "
            "make one with numpy.array"
        )
    if array.dtype.hasobject:
        raise TypeError(f"{collective} does not support {array.dtype}, which holds pointers")
    if type(array) is not np.ndarray and isinstance(array, np.ma.MaskedArray):
        raise TypeError(f"{collective} would ignore the array's mask; pass array.filled(...)")
    return np.asarray(array)


def _flat(array: NDArray[Any]) -> tuple[Bytes, Copy | None, Copy | None]:
    """Bytes for the elements in C order and native byte order, and any copies in and back."""
    if array.flags.c_contiguous and array.dtype.isnative:
        return array.reshape(-1).view(np.uint8), None, None
    buffer = np.empty(array.shape, array.dtype.newbyteorder("="))
    copy_in = Copy(partial(np.copyto, buffer, array), [array])
    copy_back = Copy(partial(np.copyto, array, buffer), [array])
    return buffer.reshape(-1).view(np.uint8), copy_in, copy_back


def _error_bytes(array: NDArray[Any], error: NDArray[Any]) -> Bytes:
    dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
    is_usable = error.flags.c_contiguous and error.flags.writeable
    if not is_usable or (error.dtype, error.size) != (dtype, array.size):
        raise ValueError(
            f"error must be a writable, C-contiguous array of {array.size} x {dtype}; "
            "make it with numpy.zeros(array.shape, array.dtype)"
        )
    return error.reshape(-1).view(np.uint8)


def prepare(
    collective: str,
    input: object,
    output: object,
    op: str = "sum",
    precise: bool = False,
    root: int = 0,
    bits: int | None = None,
    error: object = None,
) -> Call:
    """Checks the arrays of a call. For a call in place, `input` is `output`."""
    target = checked_array(collective, output)
    if not target.flags.writeable:
        raise ValueError(f"{collective} writes to its array, which is read-only; pass array.copy()")
    if not isinstance(op, str):
        raise TypeError(f"op is {op!r}, and must be 'sum', 'avg', 'min' or 'max'")
    data_type = wire_type(collective, _name(target.dtype))
    written, copy_in, copy_back = _flat(target)
    read = written
    if input is not output:
        source = checked_array(collective, input)
        if not np.can_cast(source.dtype, target.dtype, "equiv"):
            raise TypeError(
                f"{collective} needs one type, but the input is {source.dtype} "
                f"and the output {target.dtype}"
            )
        read, copy_in, _ = _flat(source)
    call = Call(collective, data_type, read, written, op, bool(precise), root, copy_in, copy_back)
    call.bits = checked_bits(bits)
    if error is not None:
        call.feed_back(_error_bytes(target, checked_array(collective, error)))
    return call
