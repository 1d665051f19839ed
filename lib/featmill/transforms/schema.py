"""The columns of a table, and where each feature goes in an output row."""

import graphlib
from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, SerializeAsAny, model_validator

from featmill.display import format_list
from featmill.errors import FeatmillError, UsageError
from featmill.transforms.options import (
    MAX_ID,
    BucketizeOptions,
    ColumnOptions,
    FeatureOptions,
    LabelOptions,
    NumericOptions,
    WeightOptions,
)
from featmill.transforms.parameters import Parameters
from featmill.transforms.registry import get_token_transform_path, parse_column
from featmill.transforms.token_options import (
    SHARED_TABLE,
    CategoricalOptions,
    SequenceOptions,
    TargetOptions,
    VocabularyOptions,
)

MAX_COLUMNS = 1000
# Target encoding takes 64 of the token table's 65,536 namespaces for each fold.
MAX_TOTAL_FOLDS = 1024
PAIRED_TABLE = "feat_idx"

C = TypeVar("C", bound=ColumnOptions)


def _parse_mapping(value: Any) -> Any:
    return parse_column(value) if isinstance(value, Mapping) else value


class Schema(BaseModel, frozen=True, ser_json_inf_nan="constants"):
    """`paired` rows give every feature an id in one table and a value; `dense_sparse` rows give it one or the other."""

    columns: tuple[Annotated[SerializeAsAny[ColumnOptions], BeforeValidator(_parse_mapping)], ...]
    layout: Literal["paired", "dense_sparse"]
    # None in a version 1 dictionary, for which \N is a token and a typed value's token depends on how it is stored.
    token_version: Literal[2] | None = None

    @model_validator(mode="after")
    def _check_columns(self) -> Self:
        if len(self.columns) > MAX_COLUMNS:
            raise UsageError(f"columns: there are {len(self.columns):,}, and the limit is {MAX_COLUMNS:,}")
        names = [column.name.casefold() for column in self.columns]
        fields = {
            (column.input_name.casefold(), p) for column, p in zip(self.input_columns, self.positions, strict=True)
        }
        for key, values in ("name", names), ("position", sorted(position for _, position in fields)):
            if repeated := [value for value, count in Counter(values).items() if count > 1]:
                raise UsageError(f"columns: two columns have the {key} {repeated[0]}")
        if len(self.weights) > 1:
            raise UsageError("columns: a log has at most one weight column")
        if not self.features:
            raise UsageError("columns: no column is numeric or categorical")
        self._check_dictionaries()
        self._check_crosses()
        self._check_targets()
        return self

    def _check_dictionaries(self) -> None:
        first_columns: dict[str, FeatureOptions] = {}
        for column in self.features:
            first = first_columns.setdefault(column.table_name, column)
            hashing = getattr(column, "hash_buckets", None)
            keys = (
                ["dictionary", "hash_buckets"] if hashing else ["dictionary", "hash_buckets", "min_count", "max_size"]
            )
            for key in keys:
                if getattr(column, key, None) != getattr(first, key, None):
                    raise UsageError(
                        f"column {column.name}: columns that share a dictionary need one {key}, but {first.name} has"
                        f" the table {column.table_name} with another `{key}`; make them equal, or rename `dictionary`"
                    )

    def _check_crosses(self) -> None:
        graph = {column.name: column.dependencies for column in [*self.categorical, *self.select(BucketizeOptions)]}
        for name, dependencies in graph.items():
            if unknown := [dependency for dependency in dependencies if dependency not in graph]:
                raise UsageError(
                    f"column {name}: `cross` names {unknown[0]}, which is not a categorical column or a numeric one"
                    f" with `buckets` or `quantiles`; those are {format_list(graph)}"
                )
        try:
            graphlib.TopologicalSorter(graph).prepare()
        except graphlib.CycleError as error:
            cycle = error.args[1]
            raise UsageError(f"column {cycle[0]}: `cross` has a cycle: {' -> '.join(cycle)}") from None

    def _check_targets(self) -> None:
        label_names = [column.name for column in self.labels]
        fold_count = 0
        for column in self.select(TargetOptions):
            if not label_names:
                raise UsageError(f'column {column.name}: `encoding` is target, which needs a column of kind "label"')
            if column.label not in label_names and (column.label or len(label_names) > 1):
                raise UsageError(f"column {column.name}: `label` must be one of {format_list(label_names)}")
            fold_count += column.fold_count
            if fold_count > MAX_TOTAL_FOLDS:
                raise UsageError(f"column {column.name}: the `folds` of all columns may add up to {MAX_TOTAL_FOLDS:,}")

    def select(self, options_class: type[C]) -> list[C]:
        """Return the columns whose options are an `options_class`."""
        return [column for column in self.columns if isinstance(column, options_class)]

    @cached_property
    def input_columns(self) -> list[ColumnOptions]:
        """The columns that are read from the input. Several may read one field."""
        return [column for column in self.columns if not column.dependencies]

    @cached_property
    def positions(self) -> list[int]:
        """The field of each of `input_columns` in a file without a header, from 1.

        By default a column follows the previous one. A `source` is the field of the column with that name, if any.
        """
        owners = {column.name.casefold() for column in self.input_columns if not column.source}
        positions: dict[str, int] = {}
        position = 0
        for column in self.input_columns:
            key = column.input_name.casefold()
            if not column.source or (key not in owners and key not in positions):
                position = column.position or position + 1
                positions[key] = position
        return [column.position or positions[column.input_name.casefold()] for column in self.input_columns]

    @property
    def is_paired(self) -> bool:
        return self.layout == "paired"

    @cached_property
    def labels(self) -> list[LabelOptions]:
        return self.select(LabelOptions)

    @cached_property
    def weights(self) -> list[WeightOptions]:
        return self.select(WeightOptions)

    @cached_property
    def numeric(self) -> list[NumericOptions]:
        return self.select(NumericOptions)

    @cached_property
    def categorical(self) -> list[CategoricalOptions]:
        return self.select(CategoricalOptions)

    @cached_property
    def crossed_buckets(self) -> list[BucketizeOptions]:
        """The numeric columns whose buckets are part of a cross."""
        names = {name for column in self.categorical for name in column.dependencies}
        return [column for column in self.select(BucketizeOptions) if column.name in names]

    @cached_property
    def vocabulary_columns(self) -> list[VocabularyOptions]:
        return self.select(VocabularyOptions)

    @cached_property
    def features(self) -> list[FeatureOptions]:
        """The features in output order: numeric columns, encodings, categorical ids, and then lists and texts."""
        others = [column for column in self.select(FeatureOptions) if column.kind != "numeric"]
        return [*self.numeric, *sorted(others, key=lambda column: {"value": 0, "id": 1}.get(column.output, 2))]

    @cached_property
    def token_transform_paths(self) -> list[tuple[FeatureOptions, str]]:
        """Each feature whose tokens are computed, with the name of its TokenTransform class."""
        return [(column, path) for column in self.features if (path := get_token_transform_path(column))]

    @cached_property
    def namespaces(self) -> list[int]:
        """The namespace of each of `vocabulary_columns`: the index of the first one with the same dictionary."""
        table_names = [column.table_name for column in self.vocabulary_columns]
        return [table_names.index(name) for name in table_names]

    @cached_property
    def stored_namespaces(self) -> dict[str, str | None]:
        """For each of `vocabulary_columns`, the value of `column` under which tokens.parquet lists its tokens."""
        return {c.name: None if c.table_name == SHARED_TABLE else c.table_name for c in self.vocabulary_columns}

    @cached_property
    def id_columns(self) -> list[FeatureOptions]:
        """The features that have slots in a row's array of ids."""
        return [c for c in self.features if c.output == "id" or (self.is_paired and c.output == "value")]

    @cached_property
    def value_columns(self) -> list[FeatureOptions]:
        """The features that have slots in a row's array of values."""
        return self.id_columns if self.is_paired else [column for column in self.features if column.output == "value"]

    @cached_property
    def tables(self) -> dict[str, str]:
        """For each feature that has ids, the name of the embedding table that they index."""
        return {
            column.name: PAIRED_TABLE if self.is_paired and column.kind != "text" else column.table_name
            for column in [*self.id_columns, *self.select(SequenceOptions)]
        }

    def reserve_ids(self, parameters: Parameters) -> tuple[dict[str, int], dict[str, int]]:
        """Return the `first_ids` and `table_sizes` for the fitted `parameters`, before any token has an id."""
        first_ids = {}
        table_sizes = dict.fromkeys(self.tables.values(), 1)
        # Hashed columns that name one dictionary share their ids.
        first_ids_by_dictionary: dict[str, int] = {}
        for column in self.features:
            if column.name in self.tables and (id_count := column.count_reserved_ids(parameters)):
                if column.table_name not in first_ids_by_dictionary:
                    first_ids_by_dictionary[column.table_name] = table_sizes[self.tables[column.name]]
                    table_sizes[self.tables[column.name]] += id_count
                first_ids[column.name] = first_ids_by_dictionary[column.table_name]
        check_table_sizes(table_sizes)
        return first_ids, table_sizes


def check_table_sizes(table_sizes: Mapping[str, int]) -> None:
    """Raise FeatmillError if one of `table_sizes` needs an id beyond int32."""
    if max(table_sizes.values(), default=0) - 1 > MAX_ID:
        raise FeatmillError(f"ids would pass {MAX_ID:,}, which is the limit; use fewer hash_buckets or tokens")
