"""Decode batches of ids with Arrow's kernels, to exactly SentencePiece's text."""

from typing import Any

import numpy as np
import pyarrow as pa

from featmill.io.layout import flatten_lists
from featmill.tokenizer.characters import SPACE_SYMBOL


class BatchDecoder:
    """Decodes with the ModelProto `model`."""

    def __init__(self, model: Any) -> None:
        spec = model.normalizer_spec
        prefix = SPACE_SYMBOL if spec.add_dummy_prefix or spec.remove_extra_whitespaces else ""
        texts = [_get_surface(model, piece, "") for piece in model.pieces]
        leading_texts = [_get_surface(model, piece, prefix) for piece in model.pieces]
        # The second half has each piece as it appears at the start of a text.
        self._surfaces = pa.array(texts + leading_texts, pa.large_binary())
        # Whether the piece after this one no longer counts as the start of a text.
        self._ends_leading_pieces = np.array([*map(bool, leading_texts if spec.remove_extra_whitespaces else texts)])
        self._is_empty = np.array([not text for text in texts])
        self._is_continuation = np.array([b"\x80" <= text < b"\xc0" for text in texts])
        self._has_denormalization_rules = bool(model.denormalizer_spec.precompiled_charsmap)

    def decode(self, rows: pa.ListArray | pa.LargeListArray) -> pa.StringArray | None:
        """Return the text of `rows`, lists of integers without nulls, or None if only the library can decode them."""
        ids, offsets = flatten_lists(rows)
        if (
            self._has_denormalization_rules
            or not len(ids)
            or ids.min() < 0
            or ids.max() >= len(self._ends_leading_pieces)
        ):
            return None
        ids = ids.astype(np.int64)
        # The library does not join the bytes of one character across a control piece.
        if self._is_continuation[ids[np.flatnonzero(self._is_empty[ids[:-1]]) + 1]].any():
            return None
        ended_counts = np.concatenate([[0], np.cumsum(self._ends_leading_pieces[ids])])
        leading_ends = np.minimum(np.searchsorted(ended_counts, ended_counts[offsets[:-1]], "right"), offsets[1:])
        leading_counts = leading_ends - offsets[:-1]
        leading = np.repeat(leading_ends - np.cumsum(leading_counts), leading_counts) + np.arange(leading_counts.sum())
        ids[leading] += len(self._ends_leading_pieces)
        _, piece_offsets, data = self._surfaces.take(ids).buffers()
        text_offsets = pa.py_buffer(np.frombuffer(piece_offsets, np.int64)[offsets])
        validity = rows.is_valid().buffers()[1] if rows.null_count else None
        try:
            return pa.Array.from_buffers(pa.large_binary(), len(rows), [validity, text_offsets, data]).cast(pa.string())
        except pa.ArrowInvalid:
            return None  # byte pieces that are not valid UTF-8


def _get_surface(model: Any, piece: Any, removed_prefix: str) -> bytes:
    """Return the text that `piece` of the ModelProto `model` decodes to, without `removed_prefix`."""
    if piece.type == piece.BYTE:
        return bytes.fromhex(piece.piece.removeprefix("<0x").removesuffix(">"))
    if piece.type == piece.UNKNOWN:
        return model.trainer_spec.unk_surface.encode()
    if piece.type == piece.CONTROL:
        return b""
    return piece.piece.removeprefix(removed_prefix).replace(SPACE_SYMBOL, " ").encode()
