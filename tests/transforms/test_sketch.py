import numpy as np
import pytest

from featmill.transforms.metrics import _describe_numbers
from featmill.transforms.sketch import QuantileSketch, SketchBuffer

pytestmark = pytest.mark.kernel

RNG = np.random.default_rng(0)
SAMPLES = {
    "normal": RNG.normal(0, 1, 40_000),
    "counts": np.floor(RNG.lognormal(5, 3, 40_000)),
    "timestamps": 1.7e9 + RNG.integers(0, 86_400, 40_000),
    "few": RNG.choice([-0.0, 0, -2, 0.5, 4096, 4095, 1e38, np.nan], 40_000),
}


def create_sketch(*chunks):
    total = QuantileSketch(max_bins=512)
    for chunk in chunks:
        buffer = SketchBuffer([QuantileSketch(max_bins=512)])
        buffer.add(chunk[:, None])
        buffer.flush()
        total.merge(QuantileSketch.model_validate_json(buffer.sketches[0].model_dump_json()))
    return total


@pytest.mark.parametrize("name", SAMPLES)
def test_bins_are_exact_and_independent_of_partitioning(name):
    sketch = create_sketch(SAMPLES[name])
    reordered = create_sketch(*np.split(np.sort(SAMPLES[name]), [0, 10, 700, 25_000])[::-1])
    assert sketch.model_dump(exclude={"total"}) == reordered.model_dump(exclude={"total"})
    values = np.sort(SAMPLES[name][~np.isnan(SAMPLES[name])])
    ends = np.cumsum(sketch.counts)
    assert len(ends) <= 512
    assert ends[-1] == len(values)
    np.testing.assert_array_equal(sketch.minimums, values[ends - sketch.counts])
    np.testing.assert_array_equal(sketch.maximums, values[ends - 1])
    np.testing.assert_array_equal(sketch.count_below(sketch.minimums), np.searchsorted(values, sketch.minimums))
    assert sketch.total == pytest.approx(values.sum())


@pytest.mark.parametrize("name", SAMPLES)
def test_range_encloses_quantiles(name):
    lower, upper = create_sketch(SAMPLES[name]).compute_range(0.01, 0.99)
    expected = np.nanquantile(SAMPLES[name], [0, 0.01, 0.99, 1])
    assert expected[0] <= lower <= expected[1]
    assert expected[2] <= upper <= expected[3]


def test_mean_near_zero_does_not_depend_on_the_order_of_merging():
    values = np.random.default_rng(0).normal(size=1200)
    values -= values.mean()
    for group_count in 1, 2, 7:
        sketch = QuantileSketch(max_bins=512)
        for group in np.array_split(values, group_count):
            sketch.add_sorted(np.sort(group), np.ones(len(group), np.int64))
        assert repr(_describe_numbers(sketch)["mean"]) == "0.0"
