"""The table of bouts: each event with its individual, its time of day and its beats."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from chimpbench.analysis.beats import BeatDetector, BoutAudio
from chimpbench.config.constraints import Channel
from chimpbench.console import track_progress
from chimpbench.errors import InputError, MediaError
from chimpbench.study.csv_io import normalize_column_name
from chimpbench.study.tables import Study
from chimpbench.study.timestamps import get_start_timestamps
from chimpbench.study.tracks import get_event_tracks
from chimpbench.study.value_parsing import parse_number

NON_METADATA_COLUMNS = (
    *("start", "end", "status", "error", "duration"),
    *("modalities", "scores", "trained_on", "made_from", "thumbnails"),
)
MAX_BOUT_SECONDS = 600  # a longer event is not a drumming bout


def join_metadata(rows: pd.DataFrame, study: Study) -> pd.DataFrame:
    """Return `rows`, which have `file`, `track` and `individual`, joined with tracks.csv and recordings.csv.

    A row's own values take precedence. A value on one of an individual's tracks applies to that individual
    throughout the recording.
    """
    identified_tracks = study.tracks[study.tracks["individual"].ne("")].drop(columns="track")
    by_individual = identified_tracks.replace("", np.nan).groupby(["file", "individual"], as_index=False)
    rows = rows.reset_index(drop=True)
    for table, keys in (
        (study.tracks, ["file", "track"]),
        (by_individual.first().fillna(""), ["file", "individual"]),
        (study.recordings, ["file"]),
    ):
        existing_columns = {normalize_column_name(name): name for name in rows}
        metadata = rows[keys].merge(table.drop_duplicates(keys), "left", keys).fillna("")
        for name in metadata.drop(columns=[*keys, *NON_METADATA_COLUMNS], errors="ignore"):
            column = existing_columns.get(normalize_column_name(name))
            if column is None:
                rows[name] = metadata[name]
            elif not pd.api.types.is_numeric_dtype(rows[column]):
                rows[column] = rows[column].where(rows[column].ne(""), metadata[name])
    return rows


def build_bout_table(study: Study) -> pd.DataFrame:
    """Return the events with a `bout` id, `seconds` (NaN for a point event) and the `hour` of day or NaN."""
    tracks = [event_tracks[0] if len(event_tracks) == 1 else "" for event_tracks in get_event_tracks(study)]
    events = study.events.assign(track=tracks)
    events = events[~events["file"].isin(study.failed_files)]
    events = events.sort_values(["file", "start", "end", "label", "track"])
    seconds = (events["end"] - events["start"]).round(6)
    hours = (events["file"].map(get_start_hours(study)).astype(float) + events["start"] / 3600) % 24
    events = events.assign(seconds=seconds.where(seconds > 0), hour=hours)
    bouts = join_metadata(events.drop(columns="bout", errors="ignore"), study)
    bouts.insert(0, "bout", np.arange(len(bouts)) + 1)
    return bouts


def get_start_hours(study: Study) -> dict[str, float]:
    """Return the local time of day, in hours, at which each file starts."""
    return {
        file: (start - start.normalize()).total_seconds() / 3600
        for file, start in get_start_timestamps(study).items()
    }


@dataclass(frozen=True)
class DetectedBeats:
    """The beats of a study's bouts.

    Attributes:
        table: `bout`, `file`, `time`, and the `interval` since the bout's previous beat, in seconds.
        searched_bout_ids: The bouts that had audio.
        failed: The error of each recording whose audio could not be read.
    """

    detector: BeatDetector
    table: pd.DataFrame
    searched_bout_ids: list[int]
    failed: dict[str, str]

    def add_beat_columns(self, bouts: pd.DataFrame) -> pd.DataFrame:
        """Return `bouts` with `beats_found`, and `beat_seconds` from the first of two or more to the last."""
        times = self.table.groupby("bout")["time"]
        beat_counts = times.size().reindex(self.searched_bout_ids, fill_value=0)
        durations = (times.max() - times.min()).round(4)
        return bouts.assign(
            beats_found=bouts["bout"].map(beat_counts).astype("Int64"),
            beat_seconds=bouts["bout"].map(durations[durations > 0]).astype(float),
        )


def find_beats(study: Study, bouts: pd.DataFrame, detector: BeatDetector, channel: Channel) -> DetectedBeats:
    """Detect the beats of `bouts`, which are rows of `build_bout_table`."""
    rows = []
    searched_bout_ids = []
    failed = {}
    bouts_by_file = bouts[bouts["seconds"] <= MAX_BOUT_SECONDS].groupby("file")
    for file, file_bouts in track_progress(bouts_by_file, "Finding beats", len(bouts_by_file)):
        try:
            for bout_id, audio in _read_bout_audio(study, file_bouts, detector, channel).items():
                times = detector.detect_beats(audio)
                intervals = np.diff(times, prepend=np.nan).round(4)
                rows += [(bout_id, file, *beat) for beat in zip(times, intervals, strict=True)]
                searched_bout_ids.append(bout_id)
        except MediaError as error:
            failed[file] = str(error)
    table = pd.DataFrame(rows, columns=["bout", "file", "time", "interval"])
    return DetectedBeats(detector, table, searched_bout_ids, failed)


def fit_beat_detector(
    study: Study, bouts: pd.DataFrame, count_column: str, detector: BeatDetector, channel: Channel
) -> BeatDetector:
    """Return `detector` fitted to those of `bouts` that have a beat count in `count_column`."""
    try:
        beat_counts = bouts.set_index("bout")[count_column].map(parse_number).dropna()
    except (KeyError, ValueError):
        beat_counts = pd.Series()
    counted_bouts = bouts[bouts["bout"].isin(beat_counts.index) & (bouts["seconds"] <= MAX_BOUT_SECONDS)]
    audio_by_bout: dict[int, BoutAudio] = {}
    for file, file_bouts in counted_bouts.groupby("file"):
        try:
            audio_by_bout |= _read_bout_audio(study, file_bouts, detector, channel)
        except MediaError as error:
            raise InputError(f"beats.counts: {file} {error}.") from None
    if not audio_by_bout:
        raise InputError(
            f"beats.counts={count_column}: name a column of events.csv that has beat counts for some bouts."
        )
    target_counts = beat_counts[list(audio_by_bout)].round().astype(int).tolist()
    return detector.fit_parameters(list(audio_by_bout.values()), target_counts)


def _read_bout_audio(
    study: Study, bouts: pd.DataFrame, detector: BeatDetector, channel: Channel
) -> dict[int, BoutAudio]:
    """Return the audio of one recording's `bouts` by id, without those inside a gap in its audio stream."""
    path = study.path(bouts["file"].iloc[0])
    segments = detector.read_bouts(path, bouts[["start", "end"]].to_numpy(), channel)
    return {
        bout_id: audio
        for bout_id, audio in zip(bouts["bout"].tolist(), segments, strict=True)
        if not np.isnan(audio.samples).all()
    }
