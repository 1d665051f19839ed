"""Which options model and which Transform a column has. A Transform's module is imported on first use."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from featmill.errors import UsageError
from featmill.transforms import options, token_options
from featmill.validation import validate_model


class Registration(NamedTuple):
    kind: str
    # The option that selects this entry, as `key` or `key=value`; None for the default of `kind`.
    selector: str | None
    options_class: type[options.ColumnOptions]
    # `module:Class` under featmill.transforms; None for a column that is not a feature.
    transform_class: str | None = None


# A column takes the first entry that matches it.
REGISTRY = [
    Registration("label", None, options.LabelOptions),
    Registration("weight", None, options.WeightOptions),
    Registration("ignored", None, options.ColumnOptions),
    Registration("numeric", "buckets", options.BucketizeOptions, "bucketize:Bucketize"),
    Registration("numeric", "quantiles", options.BucketizeOptions, "bucketize:Bucketize"),
    Registration("numeric", None, options.ScalingOptions, "scaling:Scaling"),
    Registration("categorical", "encoding=one_hot", token_options.OneHotOptions, "encodings.one_hot:OneHot"),
    Registration("categorical", "encoding=count", token_options.CountOptions, "encodings.count:Count"),
    Registration("categorical", "encoding=target", token_options.TargetOptions, "encodings.target:Target"),
    Registration("categorical", "hash_buckets", token_options.CategoricalHashBucketOptions, "hash_bucket:HashBucket"),
    Registration("categorical", None, token_options.CategoricalVocabularyOptions, "vocabulary.transform:Vocabulary"),
    Registration("list", "hash_buckets", token_options.ListHashBucketOptions, "hash_bucket:HashBucket"),
    Registration("list", None, token_options.ListVocabularyOptions, "vocabulary.transform:Vocabulary"),
    Registration("text", "vectors", token_options.TextVectorOptions, "text:TextVector"),
    Registration("text", None, token_options.TextIdsOptions, "text:TextIds"),
]

# The TokenTransform that computes a column's tokens, by selector. Other columns have the tokens of their input field.
TOKEN_REGISTRY = {
    "kind=list": "tokens.lists:ListElements",
    "kind=text": "tokens.texts:ValidText",
    "cross": "tokens.crosses:Cross",
    "date_part": "tokens.dates:DatePart",
    "binning": "tokens.integers:LogSquaredBinning",
    "token_type=integer": "tokens.integers:IntegerTokens",
}


def parse_column(values: Mapping[str, Any]) -> options.ColumnOptions:
    """Return the typed options for the keys and `values` of one column, or raise UsageError naming column and key."""
    values = {key: value for key, value in values.items() if value is not None}
    selectors = _list_selectors(values)
    entry = next((entry for entry in REGISTRY if entry.kind == values["kind"] and entry.selector in selectors), None)
    if entry is None:
        raise UsageError(f"column {values['name']}: there is no `kind` {values['kind']!r}")
    known_keys = {key for other in REGISTRY for key in other.options_class.model_fields}
    if misplaced := sorted(values.keys() & known_keys - entry.options_class.model_fields.keys()):
        qualifier = f" with `{entry.selector}`" if entry.selector else ""
        raise UsageError(
            f"column {values['name']}: `{misplaced[0]}` is not an option of a {entry.kind} column{qualifier}"
        )
    return validate_model(entry.options_class, values, f"column {values['name']}")


def get_transform_path(column: options.ColumnOptions) -> str:
    """Return the name of the Transform class of the feature `column`, for `pkgutil.resolve_name`."""
    entry = next(entry for entry in REGISTRY if entry.options_class is type(column))
    return f"featmill.transforms.{entry.transform_class}"


def get_token_transform_path(column: options.ColumnOptions) -> str | None:
    """Return the name of the TokenTransform class of `column`, or None if it has none."""
    selectors = _list_selectors(dict(column))
    return next((f"featmill.transforms.{path}" for key, path in TOKEN_REGISTRY.items() if key in selectors), None)


def _list_selectors(values: Mapping[str, Any]) -> set[str | None]:
    keys = [key for key, value in values.items() if value is not None]
    return {None, *keys, *(f"{key}={values[key]}" for key in keys)}
