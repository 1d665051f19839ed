"""What both Spark executors share: a pass is a pandas UDF over a DataFrame with one row for each task.

Data rows never enter the JVM, except those of a staged table.
"""

import pickle
import re
import warnings
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, TypeVar

import pyspark
from pyspark import cloudpickle
from pyspark.sql import DataFrame, SparkSession

from featmill.engine.executor import Executor
from featmill.errors import FeatmillError
from featmill.spark import tables
from featmill.spark.errors import translate_spark_errors
from featmill.spark.launch import is_local_master

if TYPE_CHECKING:
    import pandas as pd

T = TypeVar("T")
R = TypeVar("R")

# For annotations in modules that do not depend on Spark.
Session = SparkSession
Frames = dict[str, DataFrame]

# The most cores that a job plans for before the cluster has them, as when dynamic allocation has no maximum.
MAX_EXPECTED_CORE_COUNT = 512


class SparkExecutor(Executor):
    """Runs one Spark task for each item. `frames` holds the DataFrames that are inputs, by their table names."""

    def __init__(self) -> None:
        self.frames: Frames = {}

    @property
    @abstractmethod
    def session(self) -> SparkSession:
        """The session that runs the tasks and reads catalog tables."""

    @abstractmethod
    def stop(self) -> None:
        """Release the cluster's resources. Called only if featmill started the application or the session."""

    @abstractmethod
    def _track_progress(self, on_progress: Callable[[int], None]) -> AbstractContextManager[object]:
        """Return a context in which the number of finished tasks is passed to `on_progress`."""

    @property
    def versions(self) -> dict[str, str]:
        return {"pyspark": pyspark.__version__}

    def map(self, function: Callable[[T], R], items: Sequence[T], on_progress: Callable[[int], None]) -> list[R]:
        if not items:
            return []
        # Every task receives all items, and must not spend time unpickling those of the others.
        payloads = [cloudpickle.dumps(item) for item in items]

        def run_partition(frames: Iterator["pd.DataFrame"]) -> Iterator["pd.DataFrame"]:
            for frame in frames:
                yield frame.assign(result=[_call_and_pickle(function, payloads[index]) for index in frame["id"]])

        with translate_spark_errors(), warnings.catch_warnings(), self._track_progress(on_progress):
            warnings.filterwarnings("ignore", ".*pandas >= 3")
            indexes = self.session.range(0, len(items), 1, len(items))
            rows = indexes.mapInPandas(run_partition, "id long, result binary").collect()
        results = [pickle.loads(row.result) for row in sorted(rows)]
        if error := next((result for result in results if isinstance(result, FeatmillError)), None):
            raise error
        return results

    def stage_table(
        self, table: str, where: str | None, order_by: Sequence[str], directory: str, split_size: int
    ) -> list[tuple[str, int]]:
        with translate_spark_errors():
            frame = self.frames[table] if table in self.frames else tables.open_table(self.session, table)
            return tables.stage_frame(tables.select_rows(frame, table, where, order_by), directory, split_size)


def count_expected_cores(get_setting: Callable[[str], str | None]) -> int:
    """Return the task slots that the application may grow to, or 0 if `get_setting(key)` does not tell.

    defaultParallelism counts only the executors that have registered, and dynamic allocation adds executors only
    for pending tasks.
    """

    def get_number(key: str, default: int) -> int:
        return int(value) if re.fullmatch(r"[1-9]\d*", value := get_setting(f"spark.{key}") or "") else default

    if is_local_master(get_setting("spark.master") or "") or get_setting("spark.default.parallelism"):
        return 0
    if (get_setting("spark.dynamicAllocation.enabled") or "").lower() == "true":
        executor_count = get_number("dynamicAllocation.maxExecutors", MAX_EXPECTED_CORE_COUNT)
    else:
        executor_count = get_number("executor.instances", 0)
    core_count = executor_count * get_number("executor.cores", 1)
    core_count = min(core_count, get_number("cores.max", core_count))
    return min(core_count // get_number("task.cpus", 1), MAX_EXPECTED_CORE_COUNT)


def _call_and_pickle(function: Callable[[T], R], payload: bytes) -> bytes:
    """Return the pickled result of `function` for the pickled item `payload`.

    A FeatmillError would recur on every retry, so it is returned as the result.
    """
    try:
        return pickle.dumps(function(pickle.loads(payload)))
    except FeatmillError as error:
        return pickle.dumps(error)
