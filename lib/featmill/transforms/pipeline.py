"""All transforms of a schema, applied to a batch of rows together."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pkgutil import resolve_name

import numpy as np

from featmill.errors import UsageError
from featmill.kernels.buffers import Buffers
from featmill.transforms.base import InputRows, InvalidValue, TokenTransform, Transform
from featmill.transforms.metrics import FeatureMetrics
from featmill.transforms.options import FeatureOptions
from featmill.transforms.output import FeatureBatch
from featmill.transforms.parameters import Parameters
from featmill.transforms.registry import get_transform_path
from featmill.transforms.schema import Schema
from featmill.transforms.state import FittedState
from featmill.transforms.token_options import TextOptions

TableSize = int | Mapping[str, int] | None


def create_transforms(schema: Schema) -> list[Transform]:
    """Return one Transform for each operation in `schema`, over all the columns that use it."""
    groups: dict[str, list[FeatureOptions]] = {}
    for column in schema.select(FeatureOptions):
        groups.setdefault(get_transform_path(column), []).append(column)
    return [resolve_name(path)(columns, schema) for path, columns in groups.items()]


def create_token_transforms(schema: Schema, parameters: Parameters) -> dict[str, TokenTransform]:
    """Return the TokenTransform of each feature of `schema` that has one, by name. Buckets use fitted `parameters`."""
    transforms = {column.name: resolve_name(path)(column) for column, path in schema.token_transform_paths}
    for column in schema.crossed_buckets:
        transforms[column.name] = resolve_name("featmill.transforms.bucketize:BucketTokens")(column, schema, parameters)
    return transforms


class Pipeline:
    """The loaded transforms of `schema` and `state`. Ids from `table_size` up read as unknown."""

    def __init__(self, schema: Schema, state: FittedState, table_size: TableSize = None) -> None:
        self.schema = schema
        self.table_sizes = _limit_table_sizes(schema, state, table_size)
        self.id_names = tuple(name for column in schema.id_columns for name in column.list_slot_names(state.info))
        self.value_names = tuple(name for column in schema.value_columns for name in column.list_slot_names(state.info))
        # Each feature's range in a row's ids or values.
        self.slots: dict[str, slice] = {}
        for group in schema.id_columns, schema.value_columns:
            offsets = itertools.accumulate((len(column.list_slot_names(state.info)) for column in group), initial=0)
            ranges = zip(group, itertools.pairwise(offsets), strict=True)
            self.slots |= {column.name: slice(*bounds) for column, bounds in ranges}
        self.transforms = create_transforms(schema)
        if embedding := state.info.embedding:
            from featmill.transforms.embedding import Embedding

            columns = {column.name: column for column in schema.categorical}
            self.transforms.append(Embedding([columns[name] for name in embedding.columns], schema))
        slots = {name: slots.start for name, slots in self.slots.items()}
        state = replace(state, info=state.info.model_copy(update={"table_sizes": self.table_sizes}))
        for transform in self.transforms:
            transform.load(state, slots)

    def find_invalid_values(self, rows: InputRows, float_type: str) -> Iterator[InvalidValue]:
        """Yield the values of `rows` that have no output of `float_type`."""
        for transform in self.transforms:
            yield from transform.find_invalid_training_values(rows)
            yield from transform.find_invalid_values(rows, float_type)

    def transform(
        self, rows: InputRows, float_type: str, buffers: Buffers, metrics: FeatureMetrics | None = None
    ) -> FeatureBatch:
        """Return the features of `rows` in arrays of `buffers`, with values of `float_type`, and update `metrics`."""
        ids = buffers.get("ids", np.int32, len(rows), len(self.id_names))
        values = buffers.get("values", float_type, len(rows), len(self.value_names))
        output = FeatureBatch(ids, values, self.schema.is_paired, buffers)
        for transform in self.transforms:
            transform.transform(rows, output, metrics)
        return output


def _limit_table_sizes(schema: Schema, state: FittedState, table_size: TableSize) -> dict[str, int]:
    sizes = state.info.table_sizes
    # A tokenizer's table never grows, so one size for all tables does not apply to it.
    growing_tables = sizes.keys() - {column.name for column in schema.select(TextOptions)}
    limits = dict.fromkeys(growing_tables, table_size) if isinstance(table_size, int) else dict(table_size or {})
    if unknown := sorted(limits.keys() - sizes.keys()):
        raise UsageError(f"table size: there is no table {unknown[0]}; the tables are {', '.join(sizes)}")
    for name, min_size in schema.reserve_ids(state.info)[1].items():
        if limits.get(name, min_size) < min_size:
            raise UsageError(f"table size: {name} needs at least {min_size:,} rows for the ids that are not tokens")
    return {name: min(size, limits.get(name, size)) for name, size in sizes.items()}
