import random

import numpy as np
import pyarrow as pa
import pytest

from featmill.transforms.vocabulary.id_assignment import rank_tokens


@pytest.mark.kernel
@pytest.mark.parametrize("size", [0, 1, 3000])
def test_rank_matches_python_sort(size):
    rng = random.Random(size)
    counts = [1, 2, 3, (1 << 31) - 2, (1 << 31) - 1, 1 << 31, 1 << 43]
    keys = {(bytes(rng.choices(b"\0\xff", k=rng.randrange(12))), rng.randrange(3)) for _ in range(size)}
    entries = [(-rng.choice(counts), *key) for key in sorted(keys)]
    rng.shuffle(entries)
    arguments = (
        pa.array([entry[1] for entry in entries], pa.large_binary()),
        np.array([entry[2] for entry in entries], np.uint16),
        np.array([-entry[0] for entry in entries], np.int64),
    )
    assert [entries[index] for index in rank_tokens(*arguments)] == sorted(entries)
    assert [entries[index] for index in rank_tokens(*arguments, limit=10)] == sorted(entries)[:10]
