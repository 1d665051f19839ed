"""The interface of a part format."""

import contextlib
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

import pyarrow as pa
import xxhash

from featmill.errors import FeatmillError
from featmill.io import filesystem
from featmill.io.layout import Batch, Layout

_MAX_CACHED_BYTES = 1 << 24
_MIN_RELEASED_BYTES = 1 << 20

# A page leaves the cache only once it is on disk, so the latest files are released again after each later one.
_latest_paths: deque[str] = deque(maxlen=3)


class ChecksumWriter:
    """A new file that counts and checksums the bytes written to it."""

    closed = False

    def __init__(self, path: str) -> None:
        self.path = path
        self.size = 0
        self._stream = filesystem.open_output(path)
        self._hash = xxhash.xxh3_64()
        self._released_size = 0

    @property
    def checksum(self) -> str:
        return self._hash.hexdigest()

    def write(self, content: Any) -> None:
        """Append `content`, which is any contiguous buffer."""
        self._hash.update(content)
        self.size += self._stream.write(content)
        if self.size - self._released_size >= _MAX_CACHED_BYTES:
            filesystem.release_cache(self.path)
            filesystem.check_object_size(self.path, self._stream.tell() + 2 * _MAX_CACHED_BYTES)
            self._released_size = self.size

    def close(self) -> None:
        self._stream.close()
        if self.size >= _MIN_RELEASED_BYTES:
            _latest_paths.append(self.path)
            for path in _latest_paths.copy():
                # An earlier file may have been published or deleted.
                with contextlib.suppress(OSError):
                    filesystem.release_cache(path)


# Takes the suffix of a file's name, and returns the new file. The caller closes it.
FileFactory = Callable[[str], ChecksumWriter]


class PartWriter(ABC):
    """An instance writes one part. The class attributes and class methods describe and read the format."""

    # The format's name in messages.
    title: ClassVar[str]
    # The precision in which a job computes its values.
    float_type: ClassVar[str] = "float32"
    # Whether every value, ids and labels included, is stored as `float_type`.
    stores_only_floats: ClassVar[bool] = False
    # Whether a row is one list of ids and nothing else.
    stores_only_ids: ClassVar[bool] = False
    # Whether it stores variable-length lists, kept columns and row weights.
    supports_lists: ClassVar[bool] = False
    supports_passthrough: ClassVar[bool] = False
    supports_weights: ClassVar[bool] = False
    # Whether it implements `join_files`, for `featmill group`.
    supports_grouping: ClassVar[bool] = False
    # Whether other tools read every visible file of the directory as a part, whatever its name.
    is_read_by_directory: ClassVar[bool] = False

    @abstractmethod
    def __init__(self, layout: Layout, create_file: FileFactory) -> None: ...

    @abstractmethod
    def write(self, batch: Batch) -> None:
        """Append the rows of the non-empty `batch`."""

    def finish(self) -> None:  # noqa: B027
        """Write all buffered data."""

    @classmethod
    def check(cls, layout: Layout) -> None:
        """Raise FeatmillError if the format would lose part of the rows of `layout`."""
        for column in layout.columns:
            if column.role == "kept" and not cls.supports_passthrough:
                raise FeatmillError(f"{cls.title} cannot store the kept column {column.name!r}; use --format parquet")
            if column.is_list and not cls.supports_lists:
                raise FeatmillError(
                    f"{cls.title} cannot store the variable-length lists of {column.name!r}; set a maximum length, or"
                    " use --format parquet"
                )
            if column.role == "weight" and not cls.supports_weights:
                raise FeatmillError(
                    f"these rows have weights, and the trainers that read {cls.title} would ignore them;"
                    " use --format parquet or --format egb"
                )

    @classmethod
    def list_suffixes(cls, layout: Layout) -> list[str]:
        """Return the suffixes of the files of a part with `layout`. Required if `supports_grouping` is set."""
        raise NotImplementedError

    @classmethod
    def get_stored_layout(cls, layout: Layout) -> Layout:
        """Return the columns that `read_part` yields for a part that was written with `layout`."""
        return layout

    @classmethod
    @abstractmethod
    def read_part(cls, stem: str, layout: Layout, start: int, stop: int) -> Iterator[Batch]:
        """Yield the rows from `start` to `stop` of the part whose path without its suffix is `stem`."""

    @classmethod
    def join_files(cls, stems: Sequence[str], suffix: str, row_count: int, stream: pa.NativeFile) -> None:
        """Write to `stream` the file `suffix` of one part with all `row_count` rows of the parts `stems`."""
        raise NotImplementedError


def create_corrupt_part_error(path: str, cause: object) -> FeatmillError:
    """Return the error for the part file `path`, which `cause` shows to be corrupt."""
    return FeatmillError(f"{path}: the part is damaged ({cause}); run its job again with --overwrite")
