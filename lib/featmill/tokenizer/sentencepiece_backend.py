"""A SentencePiece model behind `Tokenizer`: the library encodes small inputs, and compiled kernels the rest."""

import contextlib
import itertools
import math
import os
import sys
import threading
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import sentencepiece

from featmill.tokenizer import MAX_COMPILED_PIECES
from featmill.tokenizer.arrays import (
    EncodedBatch,
    TextBatch,
    join_ids,
    list_texts,
    measure_texts,
    to_binary_array,
)
from featmill.tokenizer.characters import SPACE_SYMBOL
from featmill.tokenizer.decoding import BatchDecoder
from featmill.tokenizer.model_files import load_processor, schema

if TYPE_CHECKING:
    from featmill.tokenizer.encoding import KernelEncoder

# No sampling, with its n-best and alpha; no BOS, EOS or reversal.
_ENCODE_ARGUMENTS = (False, -1, 0.1, False, False, False)
# What the library encodes in the time that it takes to build the kernels' tables, and to import Numba.
_SETUP_BYTES_PER_PIECE = 32
_IMPORT_BYTES = 1 << 23
# What the library encodes in the time that it takes to call a kernel.
_MIN_KERNEL_BYTES = 512
# The unigram kernel gains less over the library than the BPE kernel does.
_UNIGRAM_COST_FACTOR = 8
# The library takes up to 80 bytes of memory for each byte of one text.
_MAX_LIBRARY_TEXT_BYTES = 1 << 21
# The ids that the library decodes in the time that it takes to build a BatchDecoder, and to call one.
_SETUP_IDS_PER_PIECE = 16
_MIN_ARROW_IDS = 512

_kernel_load_lock = threading.Lock()
_fork_locks: list[Any] = []


class SentencePieceBackend:
    """`content` is a .model file, and `path` names it in errors."""

    def __init__(self, content: bytes, path: str) -> None:
        self._content = content
        self._processor = load_processor(content, path)
        self.piece_count: int = self._processor.get_piece_size()
        self.unk_id: int = self._processor.unk_id()
        self.pad_id: int = self._processor.pad_id()
        self.bos_id: int = self._processor.bos_id()
        self.eos_id: int = self._processor.eos_id()
        self._encoded_bytes = 0
        self._cost_factor: float | None = None
        self._decoded_id_count = 0
        self._decoder: BatchDecoder | None = None
        # A call removes an encoder from this list while it uses it, so encoding takes no lock.
        self._idle_encoders: list[KernelEncoder] = []

    def list_vocabulary(self) -> list[str]:
        """Return the piece of each id."""
        return [piece.piece for piece in schema.ModelProto.FromString(self._content).pieces]

    def encode(self, texts: TextBatch) -> EncodedBatch:
        """Return the library's ids for `texts`."""
        if self._should_use_kernels(texts):
            encoder = self._acquire_encoder()
            batch = encoder.encode(to_binary_array(texts) if isinstance(texts, list) else texts)
            self._idle_encoders.append(encoder)
            if batch:
                return batch
        return _encode_with_library(self._processor, list_texts(texts))

    def find_surface_pieces(self, texts: pa.LargeBinaryArray) -> list[list[str]] | None:
        """Return the pieces of `texts`, with the text of each unknown one, or None if the model has byte fallback."""
        if self._processor.is_byte(self._processor.piece_to_id("<0x00>")):
            return None
        return self._processor.encode(list_texts(texts), return_type=str, num_threads=1)

    def decode(self, rows: list[list]) -> list[str]:
        """Return the text of each of `rows`, which are non-empty lists of ids or of pieces."""
        return self._processor.decode(rows, num_threads=1)

    def decode_array(self, rows: pa.ListArray) -> pa.StringArray | None:
        """Return the text of each of the lists of ids `rows`, or None if `decode` is faster or needed."""
        self._decoded_id_count += (id_count := len(rows.values))
        if id_count < _MIN_ARROW_IDS or self._decoded_id_count < _SETUP_IDS_PER_PIECE * self.piece_count:
            return None
        self._decoder = self._decoder or BatchDecoder(schema.ModelProto.FromString(self._content))
        return self._decoder.decode(rows)

    def _should_use_kernels(self, texts: TextBatch) -> bool:
        """Return whether the bytes encoded so far, with `texts`, repay the cost of setting up the kernels."""
        size, has_long_text = measure_texts(texts, _MAX_LIBRARY_TEXT_BYTES)
        self._encoded_bytes += size
        if size < _MIN_KERNEL_BYTES:
            return False
        import_bytes = 0 if "featmill.kernels.jit" in sys.modules else _IMPORT_BYTES
        setup_bytes = import_bytes + _SETUP_BYTES_PER_PIECE * self.piece_count
        if self._encoded_bytes < setup_bytes and not has_long_text:
            return False
        if self._cost_factor is None:
            self._cost_factor = _estimate_cost_factor(schema.ModelProto.FromString(self._content))
        return self._cost_factor < math.inf if has_long_text else self._encoded_bytes >= self._cost_factor * setup_bytes

    def _acquire_encoder(self) -> "KernelEncoder":
        with contextlib.suppress(IndexError):
            return self._idle_encoders.pop()
        with _kernel_load_lock:
            from featmill.tokenizer.encoding import KernelEncoder

            return KernelEncoder(schema.ModelProto.FromString(self._content))


def _estimate_cost_factor(model: Any) -> float:
    """Return how many times more text than for BPE repays the kernels' set-up for the ModelProto `model`."""
    if not _supports_kernels(model):
        return math.inf
    return _UNIGRAM_COST_FACTOR if model.trainer_spec.model_type == model.trainer_spec.UNIGRAM else 1


def _supports_kernels(model: Any) -> bool:
    """Return whether KernelEncoder implements everything that the ModelProto `model` uses."""
    spec = model.trainer_spec
    types = model.SentencePiece
    # A character model is a BPE model without merges.
    has_only_characters = spec.model_type == spec.CHAR and all(
        (len(piece.piece) == 1) == (piece.type == types.NORMAL)
        for piece in model.pieces
        if piece.type != types.USER_DEFINED
    )
    return (
        (spec.model_type in (spec.BPE, spec.UNIGRAM) or has_only_characters)
        and len(model.pieces) <= MAX_COMPILED_PIECES
        and model.normalizer_spec.escape_whitespaces
        and not spec.treat_whitespace_as_suffix
        and not any(piece.type == types.UNUSED for piece in model.pieces)
        and any(piece.piece == SPACE_SYMBOL and piece.type == types.NORMAL for piece in model.pieces)
    )


def _encode_with_library(processor: sentencepiece.SentencePieceProcessor, texts: list[bytes]) -> EncodedBatch:
    # What `encode` calls, in the pinned version, before it wraps a text's ids in an object. The batch call is no
    # faster on one thread, and takes 3 ms to start.
    encode = processor._processor._EncodeAsBuffer  # type: ignore[attr-defined]
    return join_ids(map(encode, texts, *map(itertools.repeat, _ENCODE_ARGUMENTS)))


def _acquire_fork_locks() -> None:
    """Wait until no thread is importing or loading kernels, whose locks a child would inherit in the locked state."""
    _kernel_load_lock.acquire()
    _fork_locks.append(_kernel_load_lock)
    if compiler_lock := getattr(sys.modules.get("numba.core.compiler_lock"), "global_compiler_lock", None):
        compiler_lock.acquire()
        _fork_locks.append(compiler_lock)


def _release_fork_locks() -> None:
    for _ in range(len(_fork_locks)):
        _fork_locks.pop().release()


os.register_at_fork(before=_acquire_fork_locks, after_in_parent=_release_fork_locks, after_in_child=_release_fork_locks)
