"""Encode batches of texts with compiled kernels that give exactly SentencePiece's ids."""

from typing import Any

import numpy as np
import pyarrow as pa

from featmill.kernels.jit import jit_inline, kernel
from featmill.kernels.spans import Spans
from featmill.tokenizer.arrays import EncodedBatch
from featmill.tokenizer.bpe import WINDOW_EXCEEDED, BpeState, create_bpe_state, encode_bpe
from featmill.tokenizer.normalization import OVERFLOW, PADDING_BYTES, Normalizer, create_normalizer, normalize_text
from featmill.tokenizer.piece_table import PieceTable, create_piece_table, list_piece_texts
from featmill.tokenizer.unigram import UnigramState, create_unigram_state, encode_unigram

_DONE, _TEXT_OVERFLOW, _ID_OVERFLOW, _FAILED = range(4)


class KernelEncoder:
    """Encodes with the ModelProto `model`, in one thread at a time. The constructor loads every kernel."""

    def __init__(self, model: Any) -> None:
        texts = list_piece_texts(model)
        scores = np.array([piece.score for piece in model.pieces], np.float32)
        self._pieces = create_piece_table(model, texts, scores)
        self._normalizer = create_normalizer(model.normalizer_spec, self._pieces)
        is_unigram = model.trainer_spec.model_type == model.trainer_spec.UNIGRAM
        self._bpe = None if is_unigram else create_bpe_state(list(texts.values()))
        self._unigram = create_unigram_state(model, texts, scores) if is_unigram else None
        self.encode(pa.nulls(0, pa.large_binary()))

    def encode(self, texts: "pa.LargeBinaryArray | Spans") -> EncodedBatch | None:
        """Return the ids of `texts`, or None if a merge depends on text beyond the window of `encode_bpe`."""
        spans = texts if isinstance(texts, Spans) else Spans.from_strings(texts)
        # Read-only views give every input the same kernel signature.
        spans = Spans(*(np.lib.stride_tricks.as_strided(array, writeable=False) for array in spans))
        sizes = spans.ends - spans.starts
        # Pages that are never written take no memory.
        normalized = np.empty(2 * (sizes.max(initial=0) + PADDING_BYTES), np.uint8)
        ids = np.empty(sizes.sum() + len(sizes) + PADDING_BYTES, np.int32)
        offsets = np.zeros(len(sizes) + 1, np.int64)
        index = 0
        while True:
            status, index = _encode_texts(
                self._bpe, self._unigram, self._normalizer, self._pieces, tuple(spans), index, normalized, ids, offsets
            )
            if status == _TEXT_OVERFLOW:
                normalized = np.empty(2 * len(normalized), np.uint8)
            elif status == _ID_OVERFLOW:
                written = ids[: offsets[index]]
                ids = np.empty(2 * len(ids), np.int32)
                ids[: len(written)] = written
            elif status == _FAILED:
                return None
            else:
                ids.resize(offsets[-1], refcheck=False)
                return EncodedBatch(ids, offsets)


@jit_inline
def _collapse_unknown(ids: np.ndarray, start: int, end: int, unk_id: int) -> int:
    """Replace each run of `unk_id` in ids[start:end] with one, and return the new end."""
    count = start
    for index in range(start, end):
        if ids[index] != unk_id or count == start or ids[count - 1] != unk_id:
            ids[count] = ids[index]
            count += 1
    return count


@jit_inline
def _finish_text(pieces: PieceTable, ids: np.ndarray, offsets: np.ndarray, index: int, count: int) -> None:
    has_byte_fallback = len(pieces.byte_ids) > 0
    offsets[index + 1] = count if has_byte_fallback else _collapse_unknown(ids, offsets[index], count, pieces.unk_id)


@jit_inline
def _check_capacity(size: int, ids: np.ndarray, count: int) -> int:
    """Return the overflow that a normalized text of `size` bytes causes after `count` ids, or else _DONE."""
    return _TEXT_OVERFLOW if size == OVERFLOW else _ID_OVERFLOW if count + size + PADDING_BYTES > len(ids) else _DONE


@kernel
def _encode_texts(
    bpe: BpeState | None,
    unigram: UnigramState | None,
    normalizer: Normalizer,
    pieces: PieceTable,
    texts: tuple,
    first_index: int,
    normalized: np.ndarray,
    ids: np.ndarray,
    offsets: np.ndarray,
) -> tuple[int, int]:
    """Encode `texts` from `first_index` on, and return a status and the index of the first text that is not done.

    Either `bpe` or `unigram` is None, and Numba compiles only the other's code.
    """
    data, starts, ends = texts
    for index in range(first_index, len(starts)):
        size = normalize_text(normalizer, pieces, data, starts[index], ends[index], normalized)
        status = _check_capacity(size, ids, offsets[index])
        if status != _DONE:
            return status, index
        if bpe is not None:
            count = encode_bpe(bpe, pieces, normalized, size, ids, offsets[index])
        if unigram is not None:
            count = encode_unigram(unigram, pieces, normalized, size, ids, offsets[index])
        if count == WINDOW_EXCEEDED:
            return _FAILED, index
        _finish_text(pieces, ids, offsets, index, count)
    return _DONE, len(starts)
