"""Evaluators, which compare predictions with annotations, and the confidence intervals of their metrics."""

from chimpbench.metrics.base import Evaluator, MetricInfo, Metrics, add_macro_average
from chimpbench.metrics.behaviour import BehaviourEvaluator
from chimpbench.metrics.boxes import BoxEvaluator
from chimpbench.metrics.calls import CallEvaluator
from chimpbench.metrics.recordings import RecordingEvaluator
from chimpbench.metrics.sufficient_statistics import MetricStatistics, TestSetStatistics

__all__ = [
    "BehaviourEvaluator",
    "BoxEvaluator",
    "CallEvaluator",
    "Evaluator",
    "MetricInfo",
    "MetricStatistics",
    "Metrics",
    "RecordingEvaluator",
    "TestSetStatistics",
    "add_macro_average",
]
