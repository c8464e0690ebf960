"""All tables of an analysis, and warnings about what they omit."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from chimpbench.analysis.beats import BeatDetector
from chimpbench.analysis.bouts import DetectedBeats, build_bout_table, find_beats, fit_beat_detector
from chimpbench.analysis.budgets import TimeBudgets
from chimpbench.analysis.corrected_rates import estimate_corrected_rates
from chimpbench.analysis.groups import estimate_by_group
from chimpbench.analysis.time_of_day import compute_time_of_day_table
from chimpbench.config.constraints import Channel
from chimpbench.errors import MEDIA_ROOT_HINT, InputError, MediaError, format_values
from chimpbench.media.wav_metadata import has_trigger_name, reject_unexpanded_recording
from chimpbench.postprocessing.calibration_file import Calibration
from chimpbench.study.csv_io import normalize_column_name
from chimpbench.study.durations import read_durations
from chimpbench.study.tables import Study
from chimpbench.study.validation import find_near_duplicates

DEFAULT_GROUP_COLUMNS = ("age", "sex")
UNKNOWN_GROUP = "unknown"


class Analysis:
    """The analysis of one study.

    Args:
        study: Annotations or predictions.
        group_columns: The metadata columns to compare; by default `DEFAULT_GROUP_COLUMNS`.
        duration_group_columns: The same for bout durations; by default `group_columns`.
        effort_label: Efficiency is the time spent on this behaviour,
        reward_label: divided by the event count of this one.
        bandwidth_hours: The standard deviation of the kernel that smooths times of day.
        beat_detector: By default, `BeatDetector()`.
        beat_classes: The behaviours that have beats; by default those with "drum" in their names.
        beat_count_column: A column of events.csv with beat counts, to fit `beat_detector` to.
        channel: The audio channel in which beats are detected.
        calibration: That of the model whose prediction `study` is, for `corrected_rates`.

    Attributes:
        tables: By name. A table of groups has `label`, the group columns, then `ESTIMATE_COLUMNS`.
        warnings: What was omitted, each with the data to add.
        subjects: The `budgets` table with group names, the event `count` and the observed `hours`.
        efforts: The `subjects` rows of `effort_label` with their count of `rewards`, or None.
        timed_bouts: The bouts that have a duration, with group names.
    """

    def __init__(
        self,
        study: Study,
        group_columns: Sequence[str] = (),
        duration_group_columns: Sequence[str] = (),
        effort_label: str = "nut_cracking",
        reward_label: str = "eating",
        bandwidth_hours: float = 0.75,
        beat_detector: BeatDetector | None = None,
        beat_classes: Sequence[str] = (),
        beat_count_column: str | None = None,
        channel: Channel = "mix",
        calibration: Calibration | None = None,
    ) -> None:
        self.study = study
        self.effort_label = effort_label
        self.reward_label = reward_label
        self.channel = channel
        self.warnings = _list_sampling_warnings(study)
        self.classes = sorted({*study.classes, *study.info.get("prediction", {}).get("classes", [])})
        _reject_unexpanded_recordings(study)
        durations = self._read_durations()
        self.budgets = TimeBudgets(study, self.classes, durations)
        budgets = self.budgets.build_table()
        bouts = build_bout_table(study)
        self.tables = {"bouts": bouts, "budgets": budgets}

        self.beats = self._detect_beats(beat_detector or BeatDetector(), beat_classes, beat_count_column)
        if self.beats:
            bouts = self.beats.add_beat_columns(bouts)
            self.tables |= {"bouts": bouts, "beats": self.beats.table}

        self.group_columns = self._resolve_columns("by", budgets, group_columns, DEFAULT_GROUP_COLUMNS)
        self.duration_group_columns = self._resolve_columns(
            "duration_by", bouts, duration_group_columns, self.group_columns
        )
        self.subjects = _fill_unknown_groups(budgets, self.group_columns).assign(
            count=budgets["bouts"] + budgets["points"], hours=budgets["watched_seconds"] / 3600
        )
        self.efforts = self._join_efforts_with_rewards()
        self.timed_bouts = self._select_timed_bouts()
        self.tables |= self._estimate_groups()
        if calibration:
            self.tables["corrected_rates"] = self._estimate_corrected_rates(calibration)

        self.tables["time_of_day"] = compute_time_of_day_table(
            study, self.classes, durations, bandwidth_hours
        )
        if undated_count := bouts.loc[bouts["hour"].isna(), "file"].nunique():
            self.warnings.append(
                f"Time of day leaves out {undated_count:,} recordings. "
                "Add their recorded_at to recordings.csv."
            )

    def _read_durations(self) -> dict[str, float]:
        """Return each recording's duration in seconds, from recordings.csv or else from its file."""
        durations = read_durations(self.study)
        if unknown_files := sorted(set(self.study.files) - self.study.failed_files - set(durations)):
            self.warnings.append(
                f"The duration of {format_values(unknown_files)} is unknown, so only tracks in them count "
                "towards time budgets and rates. Add a duration column to recordings.csv. "
                f"{MEDIA_ROOT_HINT}"
            )
        return durations

    def _resolve_columns(
        self, config_key: str, table: pd.DataFrame, requested: Sequence[str], defaults: Sequence[str]
    ) -> list[str]:
        """Return `requested` as `table` spells them or, if it is empty, the `defaults` that have values."""
        text_table = table.select_dtypes(exclude=["number", "bool"]).drop(columns="label")
        available = {
            normalize_column_name(name): name for name in text_table if text_table[name].ne("").any()
        }
        names = requested or defaults
        missing = [name for name in names if normalize_column_name(name) not in available]
        if missing and requested:
            raise InputError(
                f"{config_key}: no {format_values(missing)} is filled in. "
                f"There are {format_values(available.values())}."
            )
        if missing:
            self.warnings.append(f"Nothing is broken down by {' or '.join(missing)}. Add that to tracks.csv.")
        columns = [available[normalize_column_name(name)] for name in names if name not in missing]
        for column in {*columns, "individual"}:
            if near_duplicates := find_near_duplicates(table[column].unique()):
                raise InputError(
                    f"{column} has {format_values(near_duplicates[0])}, which look like one. "
                    "Use one spelling."
                )
        return columns

    def _detect_beats(
        self, detector: BeatDetector, labels: Sequence[str], count_column: str | None
    ) -> DetectedBeats | None:
        labels = labels or [label for label in self.classes if "drum" in label.casefold()]
        if unknown_labels := set(labels) - set(self.classes):
            raise InputError(
                f"beats.classes: there is no {format_values(unknown_labels)}. "
                f"There are {format_values(self.classes)}."
            )
        bouts = self.tables["bouts"]
        bouts = bouts[bouts["label"].isin(labels)]
        if count_column is not None:
            detector = fit_beat_detector(self.study, bouts, count_column, detector, self.channel)
        if bouts["seconds"].isna().all():
            return None
        beats = find_beats(self.study, bouts, detector, self.channel)
        if beats.failed:
            self.warnings.append(
                f"No audio could be read from {format_values(beats.failed)}, so their bouts have no beats. "
                f"{MEDIA_ROOT_HINT}"
            )
        return beats

    def _join_efforts_with_rewards(self) -> pd.DataFrame | None:
        labels = {normalize_column_name(label): label for label in self.classes}
        rows = {}
        for config_key, name in (("effort", self.effort_label), ("reward", self.reward_label)):
            label = labels.get(normalize_column_name(name))
            if label is None:
                self.warnings.append(
                    f"Time spent for each success is left out. Name its {config_key} with {config_key}=."
                )
                return None
            rows[config_key] = self.subjects[self.subjects["label"] == label]
        keys = ["file", "track", "individual"]
        rewards = rows["reward"][[*keys, "count"]].rename(columns={"count": "rewards"})
        return rows["effort"].merge(rewards, on=keys)

    def _select_timed_bouts(self) -> pd.DataFrame:
        bouts = self.tables["bouts"]
        seconds = bouts["seconds"]
        if self.beats:  # they time a bout more precisely than a model's window or a manual annotation
            seconds = seconds.where(bouts["beats_found"].isna(), bouts["beat_seconds"])
        bouts = _fill_unknown_groups(bouts, self.duration_group_columns)
        return bouts.assign(seconds=seconds, count=1).dropna(subset="seconds")

    def _estimate_groups(self) -> dict[str, pd.DataFrame]:
        keys = ["label", *self.group_columns]
        tables = {
            "shares": estimate_by_group(self.subjects, keys, "seconds", "watched_seconds", maximum=1.0),
            "rates": estimate_by_group(self.subjects, keys, "count", "hours"),
        }
        if self.efforts is not None:
            tables["efficiency"] = estimate_by_group(self.efforts, keys, "seconds", "rewards")
        duration_keys = ["label", *self.duration_group_columns]
        tables["durations"] = estimate_by_group(self.timed_bouts, duration_keys, "seconds", "count")
        return tables

    def _estimate_corrected_rates(self, calibration: Calibration) -> pd.DataFrame:
        if labels := sorted(set(self.study.classes) - set(calibration.classes)):
            self.warnings.append(
                f"The rate of {format_values(labels)} is not corrected, since it is not calibrated."
            )
        keys = ["label", *self.group_columns]
        return estimate_corrected_rates(
            self.subjects, self.tables["bouts"], self.budgets.unit, keys, calibration
        )


def _list_sampling_warnings(study: Study) -> list[str]:
    warnings = []
    if study.reviewed is not None and study.reviewed["source"].eq("proposal").any():
        warnings.append("Proposals are a biased sample, so they count only in the bouts' durations.")
    if "gate" in study.info.get("prediction", {}):
        warnings.append(
            "Time budgets and rates cover only the time that passed the gate. Predict without gate=."
        )
    return warnings


def _reject_unexpanded_recordings(study: Study) -> None:
    """Check AudioMoth trigger recordings by name, since a file with a `duration` is never opened."""
    for file in sorted(set(study.files) - study.failed_files):
        if has_trigger_name(Path(file)) and (path := study.path(file)).is_file():
            try:
                reject_unexpanded_recording(path)
            except MediaError as error:
                raise InputError(f"{path}: {error}, or set its status to failed in recordings.csv.") from None


def _fill_unknown_groups(table: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    """Return `table` with `UNKNOWN_GROUP` for blanks. A blank individual stays, since it is not a cluster."""
    columns = [name for name in columns if name != "individual"]
    return table.assign(**{name: table[name].replace("", UNKNOWN_GROUP) for name in columns})
