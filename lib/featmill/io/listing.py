"""Expand the files, directories and patterns that a user names into files in a fixed order, and detect changes."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from featmill.errors import FeatmillError
from featmill.io import filesystem
from featmill.io.filesystem import DirectoryEntries, FileStatus
from featmill.io.paths import iterate_ancestors, require_utf8, split_pattern

_ANY_DEPTH = "**"
# Markers, checksums and partial uploads, which are so common that the summary does not list them.
_MARKER = re.compile(r"_SUCCESS.*|_(common_)?metadata|_(started|committed)_.*|\..*|.*(\.lzo\.index|_\$folder\$)")
# A directory, and the pattern components that remain to be matched under it.
_WalkState = tuple[str, tuple[str, ...]]


@dataclass
class Listing:
    """What one path or pattern matches. `root` is the directory, the part before any wildcard, or a file's parent."""

    root: str
    files: list[FileStatus] = field(default_factory=list)
    # The reason for each path that matched but is not read.
    skipped: dict[str, str] = field(default_factory=dict)
    # The directories that were listed. There are none if the user named a file.
    tree: dict[str, DirectoryEntries] = field(default_factory=dict)
    # By file, where they come from a table's log instead of the path.
    partition_values: dict[str, dict[str, str | None]] = field(default_factory=dict)


def expand_pattern(pattern: str, output: str | None = None) -> Listing:
    """Return the files that `pattern` matches, by name with day_2 before day_10, and each only once.

    Directories and wildcards skip hidden names and the directory `output`.
    """
    path = filesystem.resolve(pattern)
    if file := filesystem.get_file_status(path):
        return Listing(filesystem.get_parent(path), [file])
    root, components = split_pattern(pattern)
    if not components or filesystem.is_directory(path):
        root = path
        components = (_ANY_DEPTH,)
    listing = Listing(root)
    _walk_directories(listing, components, output)
    _remove_duplicates(listing, output)
    return listing


def expand_directories(pattern: str) -> list[str]:
    """Return the directories that the glob `pattern` matches, by name, or `pattern` itself if it is a literal path."""
    root, components = split_pattern(pattern)
    if not components or filesystem.is_directory(filesystem.resolve(pattern)):
        return [pattern]
    directories = _walk_directories(Listing(root), (*components, ""), None)
    if not directories:
        raise FeatmillError(f"{pattern}: no directory matches; check the pattern")
    return sorted(directories, key=_get_path_sort_key)


def list_matches(pattern: str, output: str | None = None) -> list[FileStatus]:
    """Return the files of `expand_pattern`, or raise FeatmillError if there are none."""
    return require_files(expand_pattern(pattern, output), pattern).files


def list_inputs(patterns: Sequence[str], output: str | None = None) -> list[FileStatus]:
    """Return the files that `patterns` match, in the order of the patterns."""
    files = [file for pattern in patterns for file in list_matches(pattern, output)]
    check_input_files(files, patterns)
    return files


def list_files_at(path: str) -> list[FileStatus]:
    """Return the file `path`, or all files under the directory `path`."""
    return [file] if (file := filesystem.get_file_status(path)) else sorted(filesystem.list_files(path))


def require_files(listing: Listing, pattern: str) -> Listing:
    """Return `listing`, or raise FeatmillError with the reason why `pattern` gave no files."""
    if listing.files:
        return listing
    if listing.skipped:
        path, reason = min(listing.skipped.items())
        problem = f"there are no data files ({path} is skipped as {reason}, unless it is named directly)"
    elif filesystem.is_directory(filesystem.resolve(pattern)):
        problem = "the directory has no data files (names that start with _ or . are skipped unless named directly)"
    else:
        problem = "no file matches" if split_pattern(pattern)[1] else "no such file or directory"
    raise FeatmillError(f"{pattern}: {problem}; check --input")


def check_input_files(files: Sequence[FileStatus], patterns: Sequence[str]) -> None:
    """Raise FeatmillError if `files`, which `patterns` match, repeat a file or have no content."""
    # One pattern never gives a file twice, and resolving links takes a system call for each component of a path.
    paths = (file.path if len(patterns) == 1 else _get_real_path(file.path) for file in files)
    path, count = Counter(paths).most_common(1)[0]
    if count > 1:
        raise FeatmillError(
            f"{path}: the inputs name this file {count} times, which would repeat its rows; name it once"
        )
    if not any(file.size for file in files):
        raise FeatmillError(f"{', '.join(patterns)}: the input is empty (0 bytes); check the step that writes it")


def get_sort_key(file: FileStatus) -> tuple[list[str | int], str]:
    """Return a key that orders paths by name, comparing runs of digits as numbers."""
    return _get_path_sort_key(file.path)


class Snapshot:
    """The sizes, modification times and content tags of the `files` that decide a result."""

    def __init__(self, files: Sequence[FileStatus]) -> None:
        self.files = list(files)
        self._remote_path = next((file.path for file in files if not filesystem.is_local(file.path)), "/")
        self.content_tags = filesystem.map_requests(filesystem.compute_content_tag, self.files, self._remote_path)

    def require_unchanged(self) -> None:
        """Raise FeatmillError if a file has changed since the snapshot."""
        pairs = list(zip(self.files, self.content_tags, strict=True))
        filesystem.map_requests(lambda pair: require_unchanged(*pair), pairs, self._remote_path)


def require_unchanged(file: FileStatus, content_tag: str | None = None) -> None:
    """Raise FeatmillError unless `file` still has its status and `content_tag`."""
    is_same_status = filesystem.get_file_status(file.path) == file
    if not is_same_status or (content_tag and filesystem.compute_content_tag(file) != content_tag):
        raise FeatmillError(f"{file.path}: the file changed while the job ran; run again once it is complete")


def _walk_directories(listing: Listing, components: tuple[str, ...], output: str | None) -> set[str]:
    """Add the files that `components` match to `listing`. If the last component is empty, return the directories."""
    directories = set()
    states = {(listing.root, components)}
    while states:
        _scan_directories(listing, states)
        states = {child for state in states for child in _match_entries(listing, *state, output)}
        matches = {state for state in states if state[1] == ("",)}
        directories |= {directory for directory, _ in matches}
        states -= matches
    return directories


def _scan_directories(listing: Listing, states: set[_WalkState]) -> None:
    def scan_state(state: _WalkState) -> dict[str, DirectoryEntries]:
        return filesystem.scan_directory(state[0], prefetch=state[1][0] == _ANY_DEPTH)

    unlisted = [state for state in states if state[0] not in listing.tree]
    for subtree in filesystem.map_requests(scan_state, unlisted, listing.root):
        listing.tree |= subtree


def _match_entries(
    listing: Listing, directory: str, components: tuple[str, ...], output: str | None
) -> list[_WalkState]:
    """Add the files in `directory` that `components` match to `listing`, and return the states to visit next."""
    pattern = components[0]
    remaining = components[1:]

    def is_match(path: str) -> bool:
        name = filesystem.get_name(path)
        if path == output or (name != pattern and not fnmatchcase(name, pattern)):
            return False
        if _is_hidden(name) and not _is_hidden(pattern):
            if not _MARKER.fullmatch(name) and not remaining:
                listing.skipped[os.fsencode(path).decode(errors="backslashreplace")] = "a hidden name"
            return False
        require_utf8(path)
        return True

    entries = listing.tree[directory]
    if dangling_link := min(filter(is_match, entries.dangling_links), default=None):
        raise FeatmillError(
            f"{dangling_link}: the symbolic link's target does not exist; restore it or delete the link"
        )
    if not remaining:
        listing.files += [file for file in entries.files if is_match(file.path)]
    subdirectories = [path for path in entries.directories if is_match(path) and not _is_link_cycle(path)]
    if pattern != _ANY_DEPTH:
        return [(path, remaining or (_ANY_DEPTH,)) for path in subdirectories]
    return [(path, components) for path in subdirectories] + ([(directory, remaining)] if remaining else [])


def _remove_duplicates(listing: Listing, output: str | None) -> None:
    """Keep one path for each file, preferably one without a symbolic link, and sort the files."""
    real_paths = {file: _get_real_path(file.path) for file in listing.files}
    unique: dict[str, FileStatus] = {}
    for file in sorted(real_paths, key=lambda file: (real_paths[file] != file.path, file.path)):
        if real_paths[file] != file.path and real_paths[file].startswith(f"{output}/"):
            listing.skipped[file.path] = "a link into the output"
        elif unique.setdefault(real_paths[file], file) != file:
            listing.skipped[file.path] = "a second path to the same file"
    listing.files = sorted(unique.values(), key=get_sort_key)


def _get_path_sort_key(path: str) -> tuple[list[str | int], str]:
    return [int(run) if index % 2 else run for index, run in enumerate(re.split(r"([0-9]+)", path))], path


def _get_real_path(path: str) -> str:
    return os.path.realpath(path) if filesystem.is_local(path) else path


def _is_link_cycle(directory: str) -> bool:
    is_link = filesystem.is_local(directory) and os.path.islink(directory)
    return is_link and os.path.realpath(directory) in map(os.path.realpath, iterate_ancestors(directory))


def _is_hidden(name: str) -> bool:
    # A partition directory such as _day=3 holds data.
    return (name.startswith("_") and "=" not in name) or name.endswith("._COPYING_") or bool(_MARKER.fullmatch(name))
