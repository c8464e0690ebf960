"""Grouping runs into variants and test sets, so that only results on the same points are compared."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import DisjointSet

from chimpbench.errors import InputError, format_values
from chimpbench.files import hash_json
from chimpbench.metrics.base import MetricInfo
from chimpbench.metrics.confidence_intervals import (
    BootstrapSamples,
    MetricEstimate,
    average_estimates,
    estimate_metric,
)
from chimpbench.metrics.sufficient_statistics import TestSetStatistics
from chimpbench.report.metric_names import SHIPPED_METRIC_INFO
from chimpbench.report.runs import Run
from chimpbench.study.csv_io import normalize_column_name
from chimpbench.study.group_sampling import sort_naturally

MAX_VARIANTS_FOR_ALL_PAIRS = 4


@dataclass
class Comparison:
    """The variants that are connected by shared test sets, at one level.

    Attributes:
        metric: The metric that is compared.
        cluster_column: The metadata column whose groups the intervals resample.
        runs: By variant, then by the name of the test set: a run for each seed.
        omitted_variants: Those that have the same test sets, but not `metric`.
    """

    level: str
    metric: str
    cluster_column: str
    runs: dict[str, dict[str, list[Run]]]
    omitted_variants: list[str]
    _samples: dict[Run, BootstrapSamples] = field(default_factory=dict)

    @cached_property
    def test_sets(self) -> dict[str, Run]:
        """By the name of each test set, one run that was tested on it."""
        runs = {name: seeds[0] for test_sets in self.runs.values() for name, seeds in test_sets.items()}
        return {name: runs[name] for name in sort_naturally(set(runs))}

    @cached_property
    def variants(self) -> list[str]:
        """In descending order of validation score. Those that lack a test set have no rank, and are last."""
        return sorted(
            self.runs,
            key=lambda variant: (
                not self.is_complete(variant),
                -(self.compute_validation_score(variant) or 0),
            ),
        )

    @cached_property
    def all_runs(self) -> list[Run]:
        return [run for variant in self.runs for run in self.get_runs(variant)]

    @property
    def example_run(self) -> Run:
        return next(iter(self.test_sets.values()))

    @property
    def classes(self) -> list[str]:
        return self.get_statistics(self.example_run).classes

    @property
    def is_main(self) -> bool:
        """Whether this is the main level of any of its runs."""
        return any(run.record["levels"][0] == self.level for run in self.all_runs)

    @cached_property
    def has_intervals(self) -> bool:
        """Whether every run has sufficient statistics for `metric`."""
        return all(self.metric in self.get_statistics(run).metric_statistics for run in self.all_runs)

    @cached_property
    def other_metrics(self) -> list[str]:
        """The metrics that are shown beside `metric`: those with statistics, then those of plug-ins."""
        names = [name for run in self.all_runs for name in self.get_statistics(run).metric_statistics]
        for run in self.all_runs:
            names += [name for name in run.list_metrics(self.level) if name not in SHIPPED_METRIC_INFO]
        return [name for name in dict.fromkeys(names) if name != self.metric]

    @cached_property
    def metric_name(self) -> str:
        """The display name of `metric`."""
        return self.get_metric_info(self.metric).display_name

    def get_metric_info(self, metric: str) -> MetricInfo:
        tables = [*(self.get_statistics(run).metric_info for run in self.all_runs), SHIPPED_METRIC_INFO]
        return next((table[metric] for table in tables if metric in table), MetricInfo(metric))

    def get_runs(self, variant: str) -> list[Run]:
        return [run for seeds in self.runs[variant].values() for run in seeds]

    def get_statistics(self, run: Run) -> TestSetStatistics:
        return run.statistics[self.level]

    def is_complete(self, variant: str) -> bool:
        """Return whether `variant` has a run on every test set."""
        return len(self.runs[variant]) == len(self.test_sets)

    def compute_validation_score(self, variant: str, test_set: str | None = None) -> float | None:
        """Return the mean `val/score`, on `test_set` or on all. Runs of `evaluate` have None."""
        groups = [seeds for name, seeds in self.runs[variant].items() if test_set in (None, name)]
        scores: list[list[Any]] = [[run.metrics.get("val/score") for run in seeds] for seeds in groups]
        return None if any(None in seed_scores for seed_scores in scores) else fmean(map(fmean, scores))

    def compute_mean(self, variant: str, key: str) -> float | None:
        """Return the mean of the test metric `key`, over seeds and then over the test sets that have it."""
        means = []
        for seeds in self.runs[variant].values():
            values: list[Any] = [run.get_test_metric(self.level, key) for run in seeds]
            if None not in values:
                means.append(fmean(values))
        return fmean(means) if means else None

    def get_bootstrap_samples(self, variant: str, test_set: str) -> list[BootstrapSamples]:
        """Return the samples of `metric` for each seed. They are computed once."""
        runs = self.runs[variant][test_set]
        for run in runs:
            if run not in self._samples:
                self._samples[run] = self._bootstrap_run(run, test_set)
        return [self._samples[run] for run in runs]

    def estimate_score(
        self, variant: str, test_sets: Sequence[str], baseline: str | None = None
    ) -> MetricEstimate:
        """Return the mean over `test_sets` of `metric`, or of its paired difference from `baseline`."""
        estimates = []
        for test_set in test_sets:
            baseline_samples = self.get_bootstrap_samples(baseline, test_set) if baseline else []
            estimates.append(estimate_metric(self.get_bootstrap_samples(variant, test_set), baseline_samples))
        clusters = [cluster for test_set in test_sets for cluster in set(self.get_clusters(test_set))]
        return average_estimates(estimates, independent=len(clusters) == len(set(clusters)))

    def compute_standard_deviations(self, variant: str) -> tuple[float | None, float | None]:
        """Return the standard deviations of the mean over classes: between seeds, and between test sets."""
        scores = [
            np.array([samples.value[-1] for samples in self.get_bootstrap_samples(variant, test_set)])
            for test_set in self.runs[variant]
        ]
        degrees_of_freedom = sum(len(seed_scores) - 1 for seed_scores in scores)
        sum_of_squares = sum(((seed_scores - seed_scores.mean()) ** 2).sum() for seed_scores in scores)
        means = [seed_scores.mean() for seed_scores in scores]
        between_seeds = float(np.sqrt(sum_of_squares / degrees_of_freedom)) if degrees_of_freedom else None
        between_test_sets = float(np.std(means, ddof=1)) if len(means) > 1 else None
        return between_seeds, between_test_sets

    def iter_pairs(self, baseline: str | None) -> Iterator[tuple[str, str, list[str]]]:
        """Yield two variants to compare, and their shared test sets. Many are paired only with the best."""
        variants = self.variants
        if baseline is not None and baseline in variants:
            pairs = [(variant, baseline) for variant in variants if variant != baseline]
        elif len(variants) > MAX_VARIANTS_FOR_ALL_PAIRS:
            pairs = [(variants[0], variant) for variant in variants[1:]]
        else:
            pairs = list(combinations(variants, 2))
        for variant_a, variant_b in pairs:
            shared_names = self.runs[variant_a].keys() & self.runs[variant_b].keys()
            if shared_names:
                yield variant_a, variant_b, [name for name in self.test_sets if name in shared_names]

    def get_clusters(self, test_set: str) -> pd.Series:
        """Return the cluster with which each subject of `test_set` is resampled."""
        statistics = self.get_statistics(self.test_sets[test_set])
        clusters = get_subject_column(statistics, self.cluster_column)
        blank_files = statistics.subjects["file"][clusters.eq("")].unique()
        if len(blank_files):
            raise InputError(
                f"resample={self.cluster_column}: it is blank for {format_values(blank_files)}. "
                "Use another column."
            )
        return clusters

    def _bootstrap_run(self, run: Run, test_set: str) -> BootstrapSamples:
        if self.has_intervals:
            statistics = self.get_statistics(run).metric_statistics[self.metric]
            return BootstrapSamples.from_statistics(statistics, self.get_clusters(test_set))
        keys = [*(f"{self.metric}/{label}" for label in self.classes), self.metric]
        return BootstrapSamples.from_values([run.get_test_metric(self.level, key) for key in keys])


def compare_runs(
    variant_names: Mapping[Run, str], metric: str | None, cluster_column: str
) -> list[Comparison]:
    """Return the comparisons among the finished runs, those at a main level first.

    A comparison in which no run has `metric` shows its evaluator's main metric.
    """
    # A copy of a run is not one more seed.
    distinct_runs = {hash_json(run.record["identity"]): run for run in variant_names if run.metrics}.values()
    results = [(run, level) for run in distinct_runs for level in run.statistics]
    available_metrics = dict.fromkeys(name for run, level in results for name in run.list_metrics(level))
    if metric and available_metrics and metric not in available_metrics:
        raise InputError(f"metric={metric}: these runs have {', '.join(available_metrics)}.")

    components = DisjointSet()
    for run, level in results:
        statistics = run.statistics[level]
        variant_key = (variant_names[run], level, *statistics.classes)
        components.add(variant_key)
        components.add(statistics.test_set)
        components.merge(variant_key, statistics.test_set)
    results_by_component: dict[object, list[tuple[Run, str]]] = {}
    for run, level in results:
        results_by_component.setdefault(components[run.statistics[level].test_set], []).append((run, level))

    comparisons = []
    for component_results in results_by_component.values():
        level = component_results[0][1]
        names = {run: variant_names[run] for run, _ in component_results}
        comparisons.append(_build_comparison(names, level, metric, cluster_column))
    return sorted(comparisons, key=lambda comparison: (not comparison.is_main, -len(comparison.runs)))


def get_subject_column(statistics: TestSetStatistics, column: str) -> pd.Series:
    """Return a column of the test subjects' metadata, whose name may have any letter case."""
    for name, values in statistics.subjects.items():
        if normalize_column_name(name) == normalize_column_name(column):
            return values
    raise InputError(
        f"The test recordings have no column {column!r}. They have {format_values(statistics.subjects)}."
    )


def _build_comparison(
    variant_names: Mapping[Run, str], level: str, metric: str | None, cluster_column: str
) -> Comparison:
    metrics_by_run = {run: run.list_metrics(level) for run in variant_names}
    available_metrics = [name for names in metrics_by_run.values() for name in names]
    if metric is None or metric not in available_metrics:
        metric = available_metrics[0]
    runs = [run for run in variant_names if metric in metrics_by_run[run]]
    test_set_names = _get_test_set_names(
        {run.statistics[level].test_set: run.record["held_out"] for run in runs}
    )
    runs_by_variant: dict[str, dict[str, list[Run]]] = {}
    for run in runs:
        test_set = test_set_names[run.statistics[level].test_set]
        runs_by_variant.setdefault(variant_names[run], {}).setdefault(test_set, []).append(run)
    omitted_variants = [name for name in dict.fromkeys(variant_names.values()) if name not in runs_by_variant]
    return Comparison(level, metric, cluster_column, runs_by_variant, omitted_variants)


def _get_test_set_names(held_out_by_digest: Mapping[str, str]) -> dict[str, str]:
    """Return unique names by digest. Test sets that share a name, as with two `split.seed`, are numbered."""
    total_counts = Counter(held_out_by_digest.values())
    running_counts = Counter[str]()
    names = {}
    for digest, name in held_out_by_digest.items():
        running_counts[name] += 1
        names[digest] = name if total_counts[name] == 1 else f"{name} ({running_counts[name]})"
    return names
