"""The driver's step of the vocabulary's fit: give the frequent tokens their ids."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featmill.errors import FeatmillError
from featmill.io import filesystem
from featmill.kernels.spans import Spans
from featmill.kernels.token_table import ABSENT, Entries
from featmill.transforms.schema import Schema, check_table_sizes
from featmill.transforms.state import FittedState, TokenIds
from featmill.transforms.vocabulary.frequency_filter import (
    FilteredCounts,
    create_index_table,
    find_first_entries,
    read_entries,
)

MAX_TOKENS = 100_000_000
_TOP_TOKEN_COUNT = 10


def assign_ids(schema: Schema, state: FittedState, filtered: Sequence[FilteredCounts]) -> list[dict[str, Any]]:
    """Add the candidates in `filtered` to the vocabulary of `state`, and return each column's profile.

    Existing ids stay. New ones follow by descending count, then by token bytes, then by column.
    """
    if (candidate_count := sum(partition.candidates for partition in filtered)) > MAX_TOKENS:
        raise FeatmillError(
            f"{candidate_count:,} tokens pass the threshold, and the limit is {MAX_TOKENS:,}; raise --min-count,"
            " or give the largest columns `hash_buckets`"
        )
    previous = state.vocabulary
    previous_size = len(previous.ids)
    candidates, offsets = _read_candidates(filtered)
    namespaces = np.array(schema.namespaces * 2, np.uint16)[candidates.namespaces]
    indexes = _find_token_indexes(previous, Spans.from_strings(candidates.tokens), namespaces, offsets)
    totals = np.concatenate([previous.counts, np.zeros(len(indexes), np.int64)])
    np.add.at(totals, indexes, candidates.values)
    added = np.flatnonzero(indexes == np.arange(previous_size, len(totals)))
    added = added[rank_tokens(candidates.tokens.take(added), namespaces[added], totals[previous_size + added])]
    added = added[_select_within_max_size(schema, previous.namespaces, namespaces[added])]
    members = np.concatenate([np.arange(previous_size), previous_size + added])
    state.vocabulary = TokenIds(
        pa.concat_arrays([previous.tokens, candidates.tokens.take(added)]),
        np.concatenate([previous.namespaces, namespaces[added]]),
        np.concatenate([previous.ids, _allocate_ids(schema, namespaces[added], state.info.table_sizes)]),
        totals[members],
    )
    check_table_sizes(state.info.table_sizes)
    has_id = np.zeros(len(totals), bool)
    has_id[members] = True
    return _describe_columns(schema, candidates, has_id[indexes], indexes < previous_size, totals[indexes])


def rank_tokens(tokens: pa.Array, namespaces: np.ndarray, counts: np.ndarray, limit: int | None = None) -> np.ndarray:
    """Return the indexes of the entries in the order of their ids: all, or the first `limit`."""
    prefixes = Spans.from_strings(tokens).compute_prefixes()
    keys = pa.record_batch([counts, prefixes, tokens, namespaces], ["count", "prefix", "token", "namespace"])
    order = [(name, "descending" if name == "count" else "ascending") for name in keys.schema.names]
    ranked = pc.select_k_unstable(keys, limit, order) if limit and len(keys) > limit else pc.sort_indices(keys, order)
    return ranked.to_numpy().view(np.int64)


def list_top_tokens(entries: Entries, namespace: int) -> list[list[str | int]]:
    """Return the text and count of the most frequent `entries` in `namespace`."""
    rows = np.flatnonzero(entries.namespaces == namespace)
    if len(rows) > _TOP_TOKEN_COUNT:
        rows = rows[entries.values[rows] >= np.partition(entries.values[rows], -_TOP_TOKEN_COUNT)[-_TOP_TOKEN_COUNT]]
    rows = rows[
        rank_tokens(entries.tokens.take(rows), entries.namespaces[rows], entries.values[rows], _TOP_TOKEN_COUNT)
    ]
    pairs = zip(entries.tokens.take(rows).to_pylist(), entries.values[rows].tolist(), strict=True)
    return [[token.decode(errors="backslashreplace"), count] for token, count in pairs]


def _read_candidates(filtered: Sequence[FilteredCounts]) -> tuple[Entries, np.ndarray]:
    """Return the candidates of all partitions in `filtered`, and the offsets between partitions."""
    empty = Entries(pa.array([], pa.large_binary()), np.zeros(0, np.uint16), np.zeros(0, np.int64))
    paths = [partition.candidates_path for partition in filtered]
    partitions = filesystem.map_requests(read_entries, paths, paths[0]) if paths else []
    tokens, namespaces, counts = zip(empty, *partitions, strict=True)
    offsets = np.cumsum([len(partition) for partition in counts])
    return Entries(pa.concat_arrays(tokens), np.concatenate(namespaces), np.concatenate(counts)), offsets


def _find_token_indexes(previous: TokenIds, tokens: Spans, namespaces: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return each token's index in `previous`, or else the size of `previous` + the index of its first entry."""
    indexes = create_index_table(previous).find(tokens, namespaces)
    return np.where(indexes == ABSENT, len(previous.ids) + find_first_entries(tokens, namespaces, offsets), indexes)


def _select_within_max_size(schema: Schema, used_namespaces: np.ndarray, ranked_namespaces: np.ndarray) -> np.ndarray:
    mask = np.ones(len(ranked_namespaces), bool)
    for namespace in set(schema.namespaces):
        if max_size := schema.vocabulary_columns[namespace].max_size:
            capacity = max(0, max_size - np.count_nonzero(used_namespaces == namespace))
            mask[np.flatnonzero(ranked_namespaces == namespace)[capacity:]] = False
    return mask


def _allocate_ids(schema: Schema, ranked_namespaces: np.ndarray, table_sizes: dict[str, int]) -> np.ndarray:
    """Return the next free id for each entry of `ranked_namespaces`, and increase `table_sizes`."""
    table_names = list(table_sizes)
    column_tables = [table_names.index(schema.tables[column.name]) for column in schema.vocabulary_columns]
    tables = np.array(column_tables, np.uint16)[ranked_namespaces]
    ids = np.empty(len(tables), np.int64)
    for index, name in enumerate(table_names):
        rows = np.flatnonzero(tables == index)
        ids[rows] = np.arange(table_sizes[name], table_sizes[name] + len(rows))
        table_sizes[name] += len(rows)
    return ids


def _describe_columns(
    schema: Schema, candidates: Entries, is_known: np.ndarray, was_known: np.ndarray, totals: np.ndarray
) -> list[dict[str, Any]]:
    """Return each column's profile. `totals` has each candidate's count over all columns of its dictionary."""
    columns = schema.vocabulary_columns
    min_counts = np.array([column.min_count for column in columns] * 2)[candidates.namespaces]
    weights = {
        "kept": is_known,
        "known": candidates.values * is_known,
        "known_before": candidates.values * was_known,
        # A leave-one-out estimate: the token would have an id without this row.
        "known_unseen": candidates.values * (was_known | is_known & (totals > min_counts)),
    }
    sums = {key: np.bincount(candidates.namespaces, values, len(columns)) for key, values in weights.items()}
    return [
        {key: int(values[index]) for key, values in sums.items()}
        | {"min_count": column.min_count, "top": list_top_tokens(candidates, index)}
        for index, column in enumerate(columns)
    ]
