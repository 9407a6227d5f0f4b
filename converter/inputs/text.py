"""Text categories at native speed: hashed and looked up in compiled code, as UTF-8 bytes.

One kernel serves every model. It is compiled once Python has spent about as long on text as
compiling takes, so that a small job never waits for it.
"""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ..backends.base import compiling
from ..backends.codegen import hashing
from ..ir.coders import Coder, Levels
from ..ir.errors import InputError
from ..ir.program import Array

PATIENCE_SECONDS = 0.02
HASH_SECONDS, LOOK_UP_SECONDS = 1e-5, 1e-7  # for one value, without the kernel


@dataclass(frozen=True)
class Hashed:
    """CatBoost's `Coder`: the low 32 bits of the CityHash64 of a category's text, with a sign."""

    allows_missing: bool = False  # as NaN, for an earlier step to fill in

    in_arrays = True
    values = ()
    hashes = True

    def code(self, value: Any) -> float:
        if value is None and self.allows_missing:
            return np.nan
        return (hash_of(_spelled(value)) + 2**31 & 0xFFFFFFFF) - 2**31

    def encode(self, values: Sequence[Any]) -> Array:
        if len(values) and type(values[0]) is int:
            values = [str(x) if type(x) is int and -(2**64) < x < 2**64 else x for x in values]
        if is_worth_compiling(self, len(values)) and (texts := of_objects(values)):
            return encode(texts, self)
        return np.fromiter(map(self.code, values), np.float64, len(values))


def _spelled(value: Any) -> bytes:
    if isinstance(value, str):
        return value.encode("utf-8", "surrogatepass")
    if isinstance(value, bytes):
        return value
    if isinstance(value, int | np.integer | np.bool_):  # so True is "1"
        return b"%d" % int(value)
    found = "a missing value" if value is None else f"{value!r:.60}"
    raise InputError(
        f"CatBoost takes only strings and integers as categories, not {found}. Convert the column "
        "as it was for training."
    )


class Texts(NamedTuple):
    """Some texts, as the kernel takes them."""

    values: Any  # a list or an Arrow array, which keeps the addresses valid
    data: bytes | int  # the bytes, or their address
    offsets: bytes | int | None  # likewise: where each text starts, and where the last one ends
    offset_bytes: int  # 4 or 8; 0 if there are no offsets, and each text ends at a zero byte
    missing: Array | None = None  # of bool

    def text(self, i: int) -> str:
        return self.values[i] if self.offset_bytes == 0 else self.values[i].as_py()


def of_arrow(array: Any) -> Texts:
    """The buffers of an Arrow array of strings. Only those of views are copied."""
    if (kind := str(array.type)) == "string_view":
        array = array.cast("large_string")
    (_, offsets, data), size = array.buffers(), 4 if kind == "string" else 8
    missing = array.is_null().to_numpy(zero_copy_only=False) if array.null_count else None
    first = offsets.address + size * array.offset
    return Texts(array, b"" if data is None else data.address, first, size, missing)


def of_objects(values: Sequence[Any]) -> Texts | None:
    """None unless all are strings, and none holds the zero that parts them here."""
    try:
        data = "\0".join(values).encode("utf-8", "surrogatepass")
    except TypeError:
        return None
    return Texts(values, data, None, 0) if data.count(0) == len(values) - 1 else None


def is_worth_compiling(coder: Coder, count: int) -> bool:
    """Whether to `encode` this many texts with the kernel, which is then ready."""
    if isinstance(coder, Hashed):
        return _kernel.ready(count * HASH_SECONDS)
    return isinstance(coder, Levels) and _kernel.ready(count * LOOK_UP_SECONDS)


def compile_now() -> None:
    with compiling:
        _kernel.ready(PATIENCE_SECONDS)


def hash_of(text: bytes) -> int:
    """CityHash64, with or without the kernel."""
    if _kernel.compiled or _kernel.ready(HASH_SECONDS):
        return _kernel.run(text, _two_offsets(0, len(text)), None, _UNREAD, 8, 1)
    return hashing.city_hash(text)


def encode(texts: Texts, coder: Coder) -> Array:
    """As `coder.encode` would."""
    if isinstance(coder, Hashed):
        codes = _run(texts, None)
    else:
        if coder not in _indices:
            _indices[coder] = LevelIndex(coder)
        codes = _run(texts, _indices[coder].addresses)
        unseen = np.isnan(codes) if texts.missing is None else np.isnan(codes) & ~texts.missing
        assert isinstance(coder, Levels)
        if coder.null_texts or coder.types != {str}:  # each may be blank, or spell a level
            codes[unseen] = coder.encode([texts.text(i) for i in np.flatnonzero(unseen).tolist()])
        elif unseen.any():
            codes[unseen] = coder.code(texts.text(int(unseen.argmax())))
    if texts.missing is not None:
        codes[texts.missing] = coder.code(None)
    return codes


def _run(texts: Texts, index: bytes | None) -> Array:
    codes = np.empty(len(texts.values))
    _kernel.run(texts.data, texts.offsets, index, codes.ctypes.data, texts.offset_bytes, len(codes))
    return codes


class LevelIndex:
    """A coder's text levels in a hash table: sorted by bucket, with where each bucket begins."""

    def __init__(self, coder: Coder) -> None:
        levels = [level for level in coder.values if isinstance(level, str)]
        spelled = [level.encode("utf-8", "surrogatepass") for level in levels]
        data, offsets = b"".join(spelled), np.cumsum([0, *map(len, spelled)], dtype=np.int64)
        mask = (4 << len(levels).bit_length()) - 1
        bucket = _run(Texts(levels, data, offsets.tobytes(), 8), None).astype(np.int64) & mask
        order = np.argsort(bucket)
        first = np.searchsorted(bucket[order], np.arange(mask + 2)).astype(np.int64)
        places = offsets[:-1][order], np.diff(offsets)[order]
        self._arrays = first, np.frombuffer(data, np.uint8), *places, coder.encode(levels)[order]
        self.addresses = struct.pack("6Q", mask, *(each.ctypes.data for each in self._arrays))


class LazyKernel:
    """The process's compiled code for text, and how long it has done without."""

    def __init__(self) -> None:
        self.compiled, self._seconds = False, 0.0

    def ready(self, seconds: float) -> bool:
        """Count the time that some work would take in Python. Never wait for another compile."""
        self._seconds += seconds
        due = not self.compiled and self._seconds >= PATIENCE_SECONDS
        if due and compiling.acquire(blocking=False):
            try:
                from . import text_kernel  # which loads llvmlite

                self.run, self.compiled = text_kernel.compiled()[0], True
            finally:
                compiling.release()
        return self.compiled


_kernel = LazyKernel()
_indices: WeakKeyDictionary[Coder, LevelIndex] = WeakKeyDictionary()
_two_offsets = struct.Struct("2q").pack
_UNREAD = (ctypes.c_double * 1)()
