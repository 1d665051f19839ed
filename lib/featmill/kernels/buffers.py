"""Arrays that are reused between blocks, because page faults on new memory cost more than filling it."""

import math

import numpy as np
from numpy.typing import DTypeLike


class Buffers:
    def __init__(self) -> None:
        self._arrays: dict[str, np.ndarray] = {}

    def get(self, name: str, dtype: DTypeLike, *shape: int) -> np.ndarray:
        """Return an uninitialised array of `shape`, shared by all calls with this `name`, which keeps one `dtype`."""
        size = math.prod(shape)
        array = self._arrays.get(name)
        if array is None or size > len(array):
            array = self._arrays[name] = np.empty(size + size // 8, dtype)
        return array[:size].reshape(shape)
