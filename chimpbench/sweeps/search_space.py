"""The overrides of a sweep, each with the values that it takes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, product
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import IntervalSweep

from chimpbench.config.composition import translate_hydra_errors
from chimpbench.errors import InputError

MAX_RUNS = 10_000


@dataclass(frozen=True)
class SweepParameter:
    """One override of a sweep.

    Attributes:
        overrides: One for each of its values, in Hydra's grammar. An interval has one for each end.
        is_ordered: Whether neighbouring values are similar, as in a `range`.
        interval: Hydra's `IntervalSweep`, if the override is one.
    """

    key: str
    overrides: list[str]
    is_swept: bool = False
    is_ordered: bool = False
    interval: Any = None


def parse_sweep_parameters(overrides: Sequence[str]) -> list[SweepParameter]:
    """Parse overrides in Hydra's grammar."""
    parameters = []
    with translate_hydra_errors("train"):
        for override in OverridesParser.create().parse_overrides(list(overrides)):
            key = override.key_or_group
            if not override.is_sweep_override():
                parameters.append(SweepParameter(key, [str(override.input_line)]))
                continue
            if key.startswith(("hydra.", "hydra/")) or key == "out":
                raise InputError(f"A sweep has one {key}. It creates a directory in out= for each run.")
            sweep = override.value()
            interval = sweep if isinstance(sweep, IntervalSweep) else None
            values = [interval.start, interval.end] if interval else override.sweep_string_iterator()
            expanded = [f"{override.get_key_element()}={value}" for value in islice(values, MAX_RUNS + 1)]
            if not expanded:
                raise InputError(f"{override.input_line} has no values.")
            unique = list(dict.fromkeys(expanded))
            parameters.append(SweepParameter(key, unique, True, override.is_range_sweep(), interval))
    return parameters


def expand_grid(parameters: Sequence[SweepParameter]) -> list[list[str]]:
    """Return the overrides of every run of a grid."""
    if interval_keys := [parameter.key for parameter in parameters if parameter.interval]:
        raise InputError(
            f"{interval_keys[0]}: an interval needs hydra/sweeper=optuna. For a grid, list the values."
        )
    check_run_count(math.prod(len(parameter.overrides) for parameter in parameters))
    return [list(overrides) for overrides in product(*(parameter.overrides for parameter in parameters))]


def check_run_count(run_count: int) -> None:
    """Raise InputError if a sweep of `run_count` runs is over the limit."""
    if run_count > MAX_RUNS:
        raise InputError(f"This sweep has more than the limit of {MAX_RUNS:,} runs.")
