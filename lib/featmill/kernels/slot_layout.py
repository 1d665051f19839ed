"""The token table's 16-byte slots.

    key word    a token of up to 8 bytes: the token itself
                a longer decimal integer, in a table that packs integers: its magnitude
                any other token: 32 bits of its hash, then the arena offset of its size and bytes
    info word   the value (44 bits), the namespace (16 bits) and a size code (4 bits); 0 in a free slot

A short token or an integer is therefore found with one cache miss, and every token is compared by its bytes.
Saved vector tables hold these slots, so a change of layout or hash needs a new version of that format.
"""

import numpy as np
from numba import int64, uint64

from featmill.kernels.integer_tokens import (
    NOT_AN_INTEGER,
)
from featmill.kernels.jit import jit_inline
from featmill.kernels.spans import mix

NAMESPACE_BITS = 16
KEY, INFO = uint64(0), uint64(1)
SIZE_BITS = uint64(4)
SIZE_MASK = uint64(15)
LONG = uint64(NOT_AN_INTEGER + 1)  # a size code is 1 + the kind of the key word
TAG_BITS = uint64(NAMESPACE_BITS + 4)
TAG_MASK = uint64((1 << NAMESPACE_BITS + 4) - 1)
HALF = uint64(32)
LOW_HALF = uint64(0xFFFFFFFF)
ONE, TWO = uint64(1), uint64(2)


@jit_inline
def compute_home_slot(slots: np.ndarray, key: int, tag: int) -> int:
    """Return the index in `slots` at which probing for `key` and `tag` starts."""
    return mix(tag << HALF, key) & uint64(len(slots) - 2)


@jit_inline
def get_next_slot(slots: np.ndarray, slot: int) -> int:
    return (slot + TWO) & uint64(len(slots) - 2)


@jit_inline
def has_long_token(info: int) -> bool:
    return info & SIZE_MASK == LONG


@jit_inline
def get_value(info: int) -> int:
    return int64(info >> TAG_BITS) - int64(info == 0)
