"""Sentences about intervals that include chance or are missing, for the terminal and the report."""

import math
from collections.abc import Mapping

MAX_SUBJECT_COUNT = 12
VALIDATION_CAVEAT = (
    "There is no test set. These metrics are of the validation data, on which the epoch and the thresholds "
    "were chosen, so expect lower scores on new recordings."
)

Interval = tuple[float | None, ...]  # lower bound, upper bound, chance level


def describe_intervals(
    metric_name: str, intervals: Mapping[str, Interval], cluster_name: str, report_missing: bool = True
) -> list[str]:
    """Return up to three sentences.

    Args:
        metric_name: The metric's display name.
        intervals: By variant or class.
        cluster_name: What is resampled, in the plural.
        report_missing: Whether to name the subjects that have no interval.
    """
    without_interval = []
    at_chance = []
    below_chance = []
    for subject, (low, high, chance) in intervals.items():
        if low is None or high is None or math.isnan(low):
            without_interval.append(subject)
        elif chance is not None and high < chance:
            below_chance.append(subject)
        elif chance is not None and low <= chance:
            at_chance.append(subject)
    sentences = []
    if at_chance:
        sentences.append(
            f"The 95% interval of {metric_name} includes chance for {_join_subjects(at_chance)}: this test "
            "does not show that the model is better than chance there."
        )
    if below_chance:
        sentences.append(
            f"The 95% interval of {metric_name} is below chance for {_join_subjects(below_chance)}."
        )
    if without_interval and report_missing:
        sentences.append(
            f"No interval for {_join_subjects(without_interval)}: fewer than 2 {cluster_name} have a "
            "positive example."
        )
    return sentences


def _join_subjects(subjects: list[str]) -> str:
    text = "; ".join(subjects[:MAX_SUBJECT_COUNT])
    omitted_count = len(subjects) - MAX_SUBJECT_COUNT
    return f"{text} and {omitted_count} more" if omitted_count > 0 else text
