"""A hash table from byte strings to integers, used by dictionaries, vector indexes and counts."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from featmill.errors import FeatmillError
from featmill.kernels import slot_export, slots
from featmill.kernels.buffers import Buffers
from featmill.kernels.integer_tokens import MAX_INTEGER_BYTES
from featmill.kernels.spans import WORD_BYTES, Spans, binary_array

ABSENT = slots.ABSENT
DEFAULT_NAMESPACES = np.zeros(1, np.uint16)

_MIN_SLOTS = 1 << 6
_MAX_ARENA_WORDS = 1 << 32
# Capacity is reserved as if every token were new, so large inputs are inserted in steps.
_TOKENS_PER_STEP = 1 << 16
_NO_ENDS = np.empty(0, np.int64)


class Integers(NamedTuple):
    """The tokens of the int64 `values`, for a table that packs integers. See `format_integer_token` for `is_hex`."""

    values: np.ndarray
    # The mask of the empty tokens. It has no entries if there are none.
    is_null: np.ndarray
    is_hex: bool

    def take(self, indexes: np.ndarray | slice) -> "Integers":
        return Integers(self.values[indexes], self.is_null[indexes] if len(self.is_null) else self.is_null, self.is_hex)


def count_tokens(tokens: Spans | Integers) -> int:
    return len(tokens.starts if isinstance(tokens, Spans) else tokens.values)


def hash_tokens(tokens: Spans | Integers) -> np.ndarray:
    """Return a uint64 hash of each of `tokens`, which is the same for an integer and for its text."""
    hashes = np.empty(count_tokens(tokens), np.uint64)
    slots.hash_tokens(_to_kernel_tokens(tokens, packs_integers=True), hashes)
    return hashes


def _to_kernel_tokens(
    tokens: Spans | Integers, packs_integers: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray, bool]:
    if isinstance(tokens, Spans):
        return *tokens, packs_integers
    assert packs_integers
    return tokens.is_null.view(np.uint8), tokens.values, _NO_ENDS, tokens.is_hex


class Entries(NamedTuple):
    """The content of a table, in unspecified order."""

    tokens: pa.LargeBinaryArray
    namespaces: np.ndarray
    values: np.ndarray


def _allocate_slots(token_count: int) -> np.ndarray:
    """Return empty slots for `token_count` tokens at a load factor of at most 0.5."""
    return np.zeros(2 * max(_MIN_SLOTS, 1 << (2 * token_count - 1).bit_length()), np.uint64)


@dataclass(eq=False)
class TokenTable:
    """Tokens of any length, compared exactly, each with a value from 0 to 2**44 - 1.

    The same bytes in two namespaces are two tokens. A `namespaces` argument (uint16) cycles over the tokens, so
    it may hold one namespace for all, one for each column of row-major tokens, or one for each token.

    If it `packs_integers`, a decimal integer takes no arena space, and `Integers` are accepted without being formatted.
    The fields are the whole state: they can be saved, memory-mapped and passed back to the constructor.
    """

    slots: np.ndarray = field(default_factory=lambda: _allocate_slots(0))
    arena: np.ndarray = field(default_factory=lambda: np.zeros(1, np.uint64))
    used: np.ndarray = field(default_factory=lambda: np.zeros(2, np.int64))
    packs_integers: bool = False

    @classmethod
    def with_capacity(cls, token_count: int, packs_integers: bool = False) -> "TokenTable":
        return cls(_allocate_slots(token_count), packs_integers=packs_integers)

    def __len__(self) -> int:
        return int(self.used[slots.TOKENS])

    @property
    def arena_bytes(self) -> int:
        """The arena memory used by tokens longer than eight bytes."""
        return int(self.used[slots.ARENA_WORDS]) * WORD_BYTES

    def add(
        self, tokens: Spans | Integers, amounts: np.ndarray | None = None, namespaces: np.ndarray = DEFAULT_NAMESPACES
    ) -> None:
        """Add the int64 `amounts`, or 1 if it is None, to the values of `tokens`."""
        self._insert(tokens, amounts, namespaces, accumulate=True)

    def put(self, tokens: Spans, values: np.ndarray, namespaces: np.ndarray = DEFAULT_NAMESPACES) -> None:
        """Insert `tokens` with the int64 `values`. An existing token keeps its value."""
        self._insert(tokens, values, namespaces, accumulate=False)

    def find(
        self, tokens: Spans | Integers, namespaces: np.ndarray = DEFAULT_NAMESPACES, out: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the int64 value of each of `tokens`, or ABSENT."""
        values = np.empty(count_tokens(tokens), np.int64) if out is None else out
        if len(values):
            ring = np.empty(slots.RING_WORDS, np.uint64)
            slots.find(
                (self.slots, self.arena), _to_kernel_tokens(tokens, self.packs_integers), namespaces, ring, values
            )
        return values

    def clear(self) -> None:
        self.slots.fill(0)
        self.used.fill(0)

    def entries(self) -> Entries:
        entries = np.empty(2 * len(self) + 2, np.uint64)
        slot_export.compact(self.slots, entries)
        return self._unpack_entries(entries, Buffers())

    def drain(self, bucket_count: int, buffers: Buffers | None = None) -> tuple[Entries, np.ndarray]:
        """Clear the table, and return its entries grouped by a stable token hash, with each bucket's offset.

        Bucket b is offsets[b]:offsets[b + 1]. The entries are sorted in the free half of the slots, without allocating.
        """
        offsets = np.zeros(bucket_count + 1, np.int64)
        size = 2 * len(self)
        slot_export.compact(self.slots, self.slots)
        slot_export.group(self.slots[:size], offsets, np.empty(bucket_count, np.int64), self.slots[size:])
        entries = self._unpack_entries(self.slots[size:], buffers or Buffers())
        self.clear()
        return entries, offsets

    def _insert(
        self, tokens: Spans | Integers, values: np.ndarray | None, namespaces: np.ndarray, accumulate: bool
    ) -> None:
        token_count = count_tokens(tokens)
        ring = np.empty(slots.RING_WORDS, np.uint64)
        if not token_count:
            return
        has_namespace_per_token = len(namespaces) == token_count
        step = (
            _TOKENS_PER_STEP
            if has_namespace_per_token
            else max(1, _TOKENS_PER_STEP // len(namespaces)) * len(namespaces)
        )
        for first in range(0, token_count, step):
            token_slice = slice(first, first + step)
            step_tokens = _to_kernel_tokens(tokens.take(token_slice), self.packs_integers)
            _, starts, ends, _ = step_tokens
            self._reserve_capacity(len(starts), slots.count_arena_words(starts, ends))
            table = self.slots, self.arena
            step_namespaces = namespaces[token_slice] if has_namespace_per_token else namespaces
            if values is None:
                slots.count(table, self.used, step_tokens, step_namespaces, ring)
            else:
                slots.insert(table, self.used, step_tokens, step_namespaces, ring, values[token_slice], accumulate)

    def _reserve_capacity(self, token_count: int, arena_words: int) -> None:
        if 4 * (len(self) + token_count) > len(self.slots):
            new_slots = _allocate_slots(len(self) + token_count)
            slot_export.rehash(self.slots, new_slots)
            self.slots = new_slots
        used_words = int(self.used[slots.ARENA_WORDS])
        if used_words + arena_words > len(self.arena):
            if used_words + arena_words > _MAX_ARENA_WORDS:
                raise FeatmillError("the token table exceeds its limit of 32 GiB of token bytes; keep fewer tokens")
            new_arena = np.zeros(max(used_words + arena_words, 2 * used_words), np.uint64)
            new_arena[:used_words] = self.arena[:used_words]
            self.arena = new_arena

    def _unpack_entries(self, entries: np.ndarray, buffers: Buffers) -> Entries:
        token_bytes = MAX_INTEGER_BYTES if self.packs_integers else WORD_BYTES
        data = buffers.get("bytes", np.uint8, token_bytes * len(self) + 2 * WORD_BYTES + self.arena_bytes)
        offsets = buffers.get("offsets", np.int64, len(self) + 1)
        values = buffers.get("values", np.int64, len(self))
        namespaces = buffers.get("namespaces", np.uint16, len(self))
        slot_export.unpack(entries, self.arena, data, offsets, namespaces, values)
        return Entries(binary_array(data[: offsets[-1]], offsets), namespaces, values)
