"""Byte strings as ranges of one buffer, which is how tokens are passed to kernels."""

from collections.abc import Iterable
from itertools import accumulate
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa
from numba import int64, uint64

from featmill.kernels.intrinsics import fold_multiply, load_u64, store_u64, swap_bytes
from featmill.kernels.jit import jit_inline, jit_noinline, kernel

WORD_BYTES = 8
LOW_BYTES = np.array([(1 << 8 * size) - 1 for size in range(WORD_BYTES + 1)], np.uint64)
_BINARY = pa.large_binary()
# Arrow's builder is faster than a join, but takes longer to start.
_MAX_JOINED_STRINGS = 64
# Stored splits, samples and hashed ids depend on these: they never change.
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_FINAL_MULTIPLIER = np.uint64(0xD6E8FEB86659FD93)
_SALT = np.uint64(0x2545F4914F6CDD1D)


class Spans(NamedTuple):
    """String i is data[starts[i]:ends[i]]. `data` is uint8; the others are flat, contiguous int64."""

    data: np.ndarray
    starts: np.ndarray
    ends: np.ndarray

    @classmethod
    def from_strings(cls, strings: "pa.Array | pa.ChunkedArray | Iterable[str | bytes | None]") -> "Spans":
        """Return a view of the Arrow array `strings`, or a copy of Python strings. A null becomes empty."""
        is_short_list = isinstance(strings, list) and len(strings) <= _MAX_JOINED_STRINGS
        if is_short_list and (types := set(map(type, strings))) in ({str}, {bytes}):
            items: list[Any] = list(strings if bytes in types else map(str.encode, cast(list[str], strings)))
            offsets = np.fromiter(accumulate(map(len, items), initial=0), np.int64, len(items) + 1)
            return cls(np.frombuffer(bytearray().join(items), np.uint8), offsets[:-1], offsets[1:])
        if not isinstance(strings, pa.Array | pa.ChunkedArray):
            strings = pa.array(strings, _BINARY, from_pandas=True)
        array = strings if strings.type == _BINARY else strings.cast(_BINARY)
        if isinstance(array, pa.ChunkedArray):
            array = array.combine_chunks()
        if array.null_count:
            array = array.fill_null(b"")
        _, offset_buffer, data = array.buffers()
        offsets = (
            np.frombuffer(offset_buffer, np.int64, len(array) + 1, array.offset * 8) if len(array) else np.zeros(1, int)
        )
        return cls(np.frombuffer(data or bytearray(), np.uint8), offsets[:-1], offsets[1:])

    def take(self, indexes: np.ndarray | slice) -> "Spans":
        return Spans(self.data, self.starts[indexes], self.ends[indexes])

    def get_bytes(self, index: int) -> bytes:
        """Return a copy of the string at `index`."""
        return self.data[self.starts[index] : self.ends[index]].tobytes()

    def to_arrow(self) -> pa.LargeBinaryArray:
        offsets = np.zeros(len(self.starts) + 1, np.int64)
        np.cumsum(self.ends - self.starts, out=offsets[1:])
        packed = np.empty(offsets[-1] + WORD_BYTES, np.uint8)
        _pack(*self, packed)
        return binary_array(packed[:-WORD_BYTES], offsets)

    def compute_hashes(self, seed: int = 0) -> np.ndarray:
        """Return a uint64 hash of each string for `seed`, stable across releases."""
        hashes = np.empty(len(self.starts), np.uint64)
        _hash_spans(*self, np.uint64(seed), hashes)
        return hashes

    def compute_prefixes(self) -> np.ndarray:
        """Return each string's first eight bytes as a big-endian uint64, for use as a sort key."""
        prefixes = np.empty(len(self.starts), np.uint64)
        _load_prefixes(*self, prefixes)
        return prefixes


def binary_array(data: np.ndarray, offsets: np.ndarray) -> pa.LargeBinaryArray:
    return pa.Array.from_buffers(_BINARY, len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)])


@jit_noinline
def _load_bytewise(data: np.ndarray, start: int, size: int) -> int:
    word = uint64(0)
    for index in range(size):
        word |= uint64(data[start + index]) << uint64(8 * index)
    return word


@jit_inline
def byte_at(data: np.ndarray, offset: int) -> int:
    """Return data[offset] as an int64, without Numba's check for a negative index."""
    return int64(data[uint64(offset)])


@jit_inline
def load_masked(data: np.ndarray, start: int, size: int) -> int:
    """As `load_short`, but `data` must have WORD_BYTES readable bytes at `start`."""
    return load_u64(data, start) & LOW_BYTES[uint64(size)]


@jit_inline
def load_short(data: np.ndarray, start: int, size: int) -> int:
    """Return the `size` (at most 8) bytes at `start` as a zero-extended little-endian word, within bounds."""
    if start + WORD_BYTES > len(data):
        return _load_bytewise(data, start, size)
    return load_masked(data, start, size)


@jit_inline
def copy_bytes(data: np.ndarray, start: int, end: int, target: np.ndarray, offset: int) -> int:
    """Copy data[start:end] to `offset` in `target`, which needs WORD_BYTES of padding. Return the end offset."""
    for position in range(start, end, WORD_BYTES):
        store_u64(target, offset + position - start, load_short(data, position, min(WORD_BYTES, end - position)))
    return offset + end - start


@jit_inline
def mix(state: int, word: int) -> int:
    """Return the hash `state` updated with `word`."""
    return fold_multiply(uint64(state) ^ uint64(word) ^ _SALT, _MULTIPLIER)


@jit_inline
def _finalize_hash(state: int) -> int:
    return fold_multiply(uint64(state), _FINAL_MULTIPLIER)


@jit_inline
def hash_bytes(data: np.ndarray, start: int, end: int, seed: int) -> int:
    state = mix(seed, end - start)
    while end - start > WORD_BYTES:
        state = mix(state, load_u64(data, start))
        start += WORD_BYTES
    return _finalize_hash(mix(state, load_short(data, start, end - start)))


@kernel
def _hash_spans(data: np.ndarray, starts: np.ndarray, ends: np.ndarray, seed: int, hashes: np.ndarray) -> None:
    for index in range(len(starts)):
        hashes[index] = hash_bytes(data, starts[index], ends[index], _finalize_hash(mix(0, seed)))


@kernel
def _load_prefixes(data: np.ndarray, starts: np.ndarray, ends: np.ndarray, prefixes: np.ndarray) -> None:
    for index in range(len(starts)):
        prefixes[index] = swap_bytes(load_short(data, starts[index], min(WORD_BYTES, ends[index] - starts[index])))


@kernel
def _pack(data: np.ndarray, starts: np.ndarray, ends: np.ndarray, packed: np.ndarray) -> None:
    size = 0
    for index in range(len(starts)):
        size = copy_bytes(data, starts[index], ends[index], packed, size)


def hash_rows(words: np.ndarray, seed: int) -> np.ndarray:
    """Return a hash for `seed` of each row of the (n, k) uint64 array `words`, stable across releases."""
    hashes = np.empty(len(words), np.uint64)
    _hash_rows(np.ascontiguousarray(words), np.uint64(seed), hashes)
    return hashes


@kernel
def _hash_rows(words: np.ndarray, seed: int, hashes: np.ndarray) -> None:
    for row in range(len(words)):
        state = _finalize_hash(mix(0, seed))
        for column in range(words.shape[1]):
            state = mix(state, words[row, column])
        hashes[row] = _finalize_hash(state)
