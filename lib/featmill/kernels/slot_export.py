"""Kernels that move all the entries of a token table: into a larger table, into buckets, or into arrays."""

import numpy as np
from numba import int64, uint64

from featmill.kernels.integer_tokens import (
    NEGATIVE,
    format_magnitude,
)
from featmill.kernels.intrinsics import store_u64
from featmill.kernels.jit import jit_inline, kernel
from featmill.kernels.slot_layout import (
    HALF,
    INFO,
    KEY,
    LONG,
    LOW_HALF,
    ONE,
    SIZE_BITS,
    SIZE_MASK,
    TAG_MASK,
    TWO,
    compute_home_slot,
    get_next_slot,
    get_value,
    has_long_token,
)
from featmill.kernels.spans import WORD_BYTES, mix


@jit_inline
def _strip_arena_offset(key: int, info: int) -> int:
    return key >> HALF << HALF if has_long_token(info) else key


@kernel
def rehash(old_slots: np.ndarray, slots: np.ndarray) -> None:
    for source in range(0, len(old_slots), 2):
        key, info = old_slots[source], old_slots[source + 1]
        if info != 0:
            slot = compute_home_slot(slots, _strip_arena_offset(key, info), info & TAG_MASK)
            while slots[slot + INFO] != 0:
                slot = get_next_slot(slots, slot)
            slots[slot + KEY], slots[slot + INFO] = key, info


@kernel
def compact(slots: np.ndarray, entries: np.ndarray) -> None:
    """Copy the occupied `slots` to `entries`, which may alias them and needs one slot of padding."""
    size = uint64(0)
    for source in range(0, len(slots), 2):
        info = slots[uint64(source) + INFO]
        entries[size + KEY], entries[size + INFO] = slots[uint64(source)], info
        size += TWO * uint64(info != 0)


@jit_inline
def _compute_bucket(key: int, info: int, bucket_count: int) -> int:
    return (mix(uint64(0), _strip_arena_offset(key, info)) >> HALF) * uint64(bucket_count) >> HALF


@kernel
def group(entries: np.ndarray, offsets: np.ndarray, cursors: np.ndarray, grouped: np.ndarray) -> None:
    """Sort `entries` into `grouped` by token hash. `offsets` must be zeroed, and receives each bucket's start."""
    bucket_count = len(cursors)
    for source in range(0, len(entries), 2):
        offsets[_compute_bucket(entries[source], entries[source + 1], bucket_count) + ONE] += 1
    for bucket in range(bucket_count):
        offsets[bucket + 1] += offsets[bucket]
        cursors[bucket] = 2 * offsets[bucket]
    for source in range(0, len(entries), 2):
        key, info = entries[source], entries[source + 1]
        bucket = _compute_bucket(key, info, bucket_count)
        target = uint64(cursors[bucket])
        grouped[target + KEY], grouped[target + INFO] = key, info
        cursors[bucket] += 2


@kernel
def unpack(
    entries: np.ndarray,
    arena: np.ndarray,
    data: np.ndarray,
    offsets: np.ndarray,
    namespaces: np.ndarray,
    values: np.ndarray,
) -> None:
    """Decode `entries` into `data`, `offsets`, `namespaces` and `values`. `data` needs two words of padding."""
    size = offsets[0] = 0
    for index in range(len(values)):
        key, info = entries[2 * index], entries[2 * index + 1]
        if has_long_token(info):
            offset = int64(key & LOW_HALF)
            length = int64(arena[offset])
            for word in range((length + WORD_BYTES - 1) // WORD_BYTES):
                store_u64(data, size + word * WORD_BYTES, arena[offset + 1 + word])
        elif info & SIZE_MASK > LONG:
            length = format_magnitude(key, int64(info & SIZE_MASK) - 1 == NEGATIVE, data, size) - size
        else:
            length = int64(info & SIZE_MASK) - 1
            store_u64(data, size, key)
        size += length
        offsets[index + 1] = size
        namespaces[index] = (info & TAG_MASK) >> SIZE_BITS
        values[index] = get_value(info)
