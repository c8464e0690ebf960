"""Reading the directories that `train` and `evaluate` write."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, is_zipfile

import pandas as pd

from chimpbench.console import log_warning
from chimpbench.errors import InputError, TableError
from chimpbench.files import read_json_object
from chimpbench.metrics.base import Metrics
from chimpbench.metrics.evaluation_result import STATISTICS_DIRECTORY
from chimpbench.metrics.sufficient_statistics import TestSetStatistics
from chimpbench.report.metric_names import has_test_metrics, list_metric_names, select_metrics
from chimpbench.runs.record import RECORD_FILE, read_record
from chimpbench.study.csv_io import read_csv_table
from chimpbench.study.group_sampling import sort_naturally
from chimpbench.study.value_parsing import read_numbers


@dataclass(frozen=True, eq=False)
class Run:
    """One run's directory.

    Attributes:
        record: Its `run.json`.
        metrics: Its `metrics.json`; empty unless it has finished.
    """

    directory: Path
    record: dict[str, Any]
    metrics: dict[str, Any]

    @property
    def status(self) -> str:
        """`finished`, `failed`, `waiting`, or `unfinished` for one that is running or was interrupted."""
        return "unfinished" if self.record["status"] == "started" else self.record["status"]

    @property
    def is_synthetic(self) -> bool:
        return bool(self.record.get("synthetic"))

    @cached_property
    def is_tested(self) -> bool:
        """Whether it has finished, and has a test set."""
        return has_test_metrics(self.metrics)

    @cached_property
    def statistics(self) -> dict[str, TestSetStatistics]:
        """Its sufficient statistics by level, the main one first; empty unless it `is_tested`."""
        if not self.is_tested:
            return {}
        directory = self.directory / STATISTICS_DIRECTORY
        try:
            return {level: TestSetStatistics.load(directory / level) for level in self.record["levels"]}
        except (OSError, BadZipFile, KeyError, ValueError, EOFError):
            raise InputError(
                f"{directory} is missing or damaged. To recompute it, delete metrics.json and repeat the "
                "command."
            ) from None

    def list_metrics(self, level: str) -> list[str]:
        """Return the names of its test metrics at `level`, the main one first."""
        names = list_metric_names(self.metrics, self._get_metric_prefix(level))
        return list(dict.fromkeys([*self.statistics[level].metric_statistics, *names]))

    def get_test_metric(self, level: str, key: str) -> float | None:
        """Return the value of `key`, such as `ap/drumming`, at `level`; None if it is undefined or absent."""
        return self.metrics.get(self._get_metric_prefix(level) + key)

    def get_test_metrics(self, level: str) -> Metrics:
        """Return its test metrics at `level`, by the keys of `get_test_metric`."""
        return select_metrics(self.metrics, self._get_metric_prefix(level))

    def read_table(
        self, name: str, text_columns: tuple[str, ...], numeric_columns: tuple[str, ...]
    ) -> pd.DataFrame:
        """Return these columns of `<name>.csv`, with no rows if the run has no such file."""
        path = self.directory / f"{name}.csv"
        if not path.exists():
            return pd.DataFrame(columns=[*text_columns, *numeric_columns])
        csv_table = read_csv_table(path, text_columns + numeric_columns)
        table = csv_table.cells[list(text_columns)].join(read_numbers(csv_table, numeric_columns))
        if csv_table.issues:
            raise TableError(csv_table.issues)
        return table

    def _get_metric_prefix(self, level: str) -> str:
        return "test/" if level == self.record["levels"][0] else f"test/{level}/"


def find_runs(directory: Path) -> list[Run]:
    """Return the run in `directory` or those in its subdirectories, in the order that they were planned."""
    names = sort_naturally({path.name for path in directory.glob("*/")})
    runs = []
    for path in [directory, *(directory / name for name in names)]:
        record = read_record(path)
        if record.get("command") in ("train", "evaluate") and "typed" in record:
            metrics = read_metrics(path) if record["status"] == "finished" else {}
            if record["status"] == "finished" and not metrics:
                record["status"] = "started"
            runs.append(Run(path, record, metrics))
        elif not record and (path / RECORD_FILE).exists() and (path / "metrics.json").exists():
            log_warning(
                f"{path / RECORD_FILE} is damaged, so the report omits that run. Restore it from a backup."
            )
    if not runs:
        raise InputError(
            f"{directory} holds no runs. Set input= to the out= of train, train -m, evaluate or demo."
        )
    return sorted(runs, key=lambda run: run.record.get("cell", 0))


def read_metrics(directory: Path) -> dict[str, Any]:
    """Return a run's `metrics.json`, or `{}` if it or a file in `tallies/` is truncated or missing."""
    statistics_paths = [path for path in (directory / STATISTICS_DIRECTORY).rglob("[!.]*") if path.is_file()]
    for path in statistics_paths:
        if path.stat().st_size == 0 or (path.suffix == ".npz" and not is_zipfile(path)):
            return {}
    return read_json_object(directory / "metrics.json")
