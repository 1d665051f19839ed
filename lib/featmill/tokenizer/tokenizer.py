"""A SentencePiece or Hugging Face tokenizer that takes and returns whole batches."""

import json
import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np
import pyarrow as pa
import xxhash

from featmill.errors import FeatmillError
from featmill.io import filesystem
from featmill.tokenizer.arrays import list_rows, to_binary_array, to_id_lists, to_list_array, to_text_batch
from featmill.tokenizer.huggingface_backend import HuggingFaceBackend, read_special_tokens
from featmill.tokenizer.model_files import find_model_file, is_json, read_model_file
from featmill.tokenizer.sentencepiece_backend import SentencePieceBackend

if TYPE_CHECKING:
    from featmill.kernels.spans import Spans

Texts: TypeAlias = "Iterable[str | bytes | None] | pa.Array | pa.ChunkedArray | Spans"


class Tokenizer:
    """Gives exactly its library's ids, without BOS or EOS. It may be pickled, shared between threads and forked.

    `model` is the content of a .model file or a tokenizer.json. `special_tokens` applies to the latter, and maps keys
    such as "eos_token" to a text or an id. `unk_id`, `bos_id`, `eos_id` and `pad_id` are -1 where the model has none.
    """

    def __init__(
        self, model: bytes, path: str = "the model", special_tokens: Mapping[str, str | int] | None = None
    ) -> None:
        self.path = path
        self._content = model
        self._special_tokens = special_tokens or {}
        self._backend = (
            HuggingFaceBackend(model, path, self._special_tokens)
            if is_json(model)
            else SentencePieceBackend(model, path)
        )
        self.unk_id = self._backend.unk_id
        self.bos_id = self._backend.bos_id
        self.eos_id = self._backend.eos_id
        self.pad_id = self._backend.pad_id
        self._vocabulary: pa.StringArray | None = None

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Return the tokenizer at `path`: a job's output, a .model file, a Hugging Face directory or tokenizer.json."""
        file = find_model_file(filesystem.resolve(path))
        content = read_model_file(file)
        return cls(content, file, read_special_tokens(file.rpartition("/")[0]) if is_json(content) else None)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._content, self.path, self._special_tokens)

    def __len__(self) -> int:
        return self._backend.piece_count

    @property
    def vocabulary(self) -> pa.StringArray:
        """The piece of each id."""
        # Python 3.11's cached_property takes a lock, which a forked child could inherit.
        if self._vocabulary is None:
            self._vocabulary = pa.array(self._backend.list_vocabulary(), pa.string())
        return self._vocabulary

    def compute_checksum(self) -> str:
        """Return a hexadecimal hash of the model file and of the special tokens that its directory defines."""
        suffix = json.dumps(self._special_tokens, sort_keys=True).encode() if self._special_tokens else b""
        return xxhash.xxh3_64_hexdigest(self._content + suffix)

    def encode(self, texts: Texts) -> pa.ListArray:
        """Return a list of int32 ids for each of `texts`, and null for null."""
        batch = to_text_batch(texts)
        return to_list_array(self._backend.encode(batch), batch)

    def pieces(self, texts: Texts) -> pa.ListArray:
        """Return a list of pieces for each of `texts`. As in SentencePiece, an unknown piece is its own text."""
        array = to_binary_array(texts)
        if (lists := self._backend.find_surface_pieces(array)) is not None:
            return pa.array(lists, pa.list_(pa.string()), mask=array.is_null().to_numpy(zero_copy_only=False))
        ids = self.encode(array)
        return pa.ListArray.from_arrays(ids.offsets, self.vocabulary.take(ids.values), mask=ids.is_null())

    def decode(self, sequences: Any) -> pa.StringArray | str:
        """Return the normalized text of each list of ids or pieces in `sequences`. One flat list gives one str."""
        if isinstance(sequences, pa.ChunkedArray):
            sequences = sequences.combine_chunks()
        if isinstance(self._backend, SentencePieceBackend) and (id_lists := to_id_lists(sequences)) is not None:
            decoded = self._backend.decode_array(id_lists)
            if decoded is not None:
                return decoded
        rows = list_rows(sequences) if isinstance(sequences, pa.Array) else list(sequences)
        is_flat = bool(rows) and isinstance(rows[0], int | np.integer | str | bytes)
        rows = [_to_list(row) for row in ([rows] if is_flat else rows)]
        try:
            # SentencePiece cannot tell whether an empty list holds ids or pieces.
            texts = iter(self._backend.decode([row for row in rows if row]))
        except (LookupError, TypeError, ValueError, RuntimeError):
            raise FeatmillError(f"decode takes lists of ids from 0 to {len(self) - 1:,}, or lists of pieces") from None
        if is_flat:
            return next(texts)
        return pa.array([next(texts) if row else None if row is None else "" for row in rows], pa.string())


def _to_list(row: Any) -> Any:
    return row.as_py() if isinstance(row, pa.Scalar) else row.tolist() if isinstance(row, np.ndarray) else row
