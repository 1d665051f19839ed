"""Typed measurements that tasks collect and the driver merges."""

import math
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BaseModel, PlainSerializer, PlainValidator

CountArray = Annotated[
    np.ndarray, PlainValidator(lambda value: np.asarray(value, np.int64)), PlainSerializer(np.ndarray.tolist)
]


class Metrics(BaseModel, ser_json_inf_nan="constants"):
    """Measurements whose total does not depend on the order of merging. Checkpoints store them as JSON.

    A field is an integer, a `CountArray`, another `Metrics`, or a dict of these. Override `merge` for a field that is
    not a sum.
    """

    def flush(self) -> None:
        """Move buffered measurements into the fields. A task calls this before it merges or stores the object."""

    def merge(self, other: Self) -> None:
        """Add each field of `other` to this object's."""
        for name, value in other:
            setattr(self, name, _add_values(getattr(self, name), value))


class ValueRange(Metrics):
    """The minimum and maximum of some values. `minimum` is above `maximum` until one is added."""

    minimum: float = math.inf
    maximum: float = -math.inf

    def add(self, values: np.ndarray) -> None:
        """Widen the range to include `values`, which must not be NaN."""
        if values.size:
            self.minimum = min(self.minimum, float(values.min()))
            self.maximum = max(self.maximum, float(values.max()))

    def merge(self, other: Self) -> None:
        self.minimum = min(self.minimum, other.minimum)
        self.maximum = max(self.maximum, other.maximum)

    def to_list(self) -> list[float]:
        """Return the minimum and the maximum, or an empty list if there was no value."""
        return [self.minimum, self.maximum] if self.minimum <= self.maximum else []


def _add_values(total: Any, addend: Any) -> Any:
    if isinstance(total, Metrics):
        total.merge(addend)
    elif isinstance(total, dict):
        for key, value in addend.items():
            total[key] = _add_values(total[key], value) if key in total else value
    elif isinstance(total, np.ndarray):
        total += addend.reshape(total.shape)  # JSON loses the shape of an empty array
    else:
        total += addend
    return total
