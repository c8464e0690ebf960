"""`decisions.csv`, in which `review` records each verdict, and its application to a prediction."""

from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
import pandas as pd

from chimpbench.errors import InputError, TableError
from chimpbench.study.csv_io import read_csv_table
from chimpbench.study.detections import KEY_COLUMNS, get_keys, hash_tracks, list_detections
from chimpbench.study.recording_matching import match_recordings
from chimpbench.study.tables import Study
from chimpbench.study.transaction import read_consistently
from chimpbench.study.value_parsing import read_booleans, read_numbers

DECISIONS_FILE = "decisions.csv"
# Also a column of the rows of events.csv and reviewed.csv that a decision wrote.
DECISION_COLUMN = "decision"

ACCEPTED = "accepted"
REJECTED = "rejected"
RELABELLED = "relabelled"
UNSURE = "unsure"
ADDED = "added"
VERDICTS = (ACCEPTED, REJECTED, RELABELLED, UNSURE, ADDED)
CONFIRMING_VERDICTS = (ACCEPTED, RELABELLED, ADDED)
# These columns of an event are wrong once its times have changed.
TIME_DEPENDENT_COLUMNS = ("start_frame", "end_frame", "start_at", "end_at")


@dataclass(frozen=True)
class Decision:
    """A row of `decisions.csv`. The first six fields are those of the detection, or of an added event.

    Attributes:
        new_start: In seconds; NaN unless the reviewer moved this bound.
        new_label: Blank unless the verdict is `RELABELLED`.
        sampled: Whether the detection was presented as a part of the stratified sample.
        decision: A unique id.
    """

    file: str
    start: float
    end: float
    label: str
    track: str
    score: float
    verdict: str
    new_start: float
    new_end: float
    new_label: str
    sampled: bool
    reviewer: str
    decided_at: str
    decision: str


COLUMN_TYPES = {field.name: object if field.type is str else field.type for field in fields(Decision)}
DECISION_COLUMNS = list(COLUMN_TYPES)


def to_decision_table(decisions: list[Decision]) -> pd.DataFrame:
    """Return `decisions` with the types of `read_decisions`."""
    return pd.DataFrame(list(map(vars, decisions)), columns=DECISION_COLUMNS).astype(COLUMN_TYPES)


def read_decisions(root: Path) -> pd.DataFrame:
    """Return the `decisions.csv` of the study in `root`, which is empty if there is none."""
    path = root / DECISIONS_FILE
    if not path.is_file():
        return to_decision_table([])
    csv_table = read_csv_table(path, DECISION_COLUMNS)
    table = csv_table.cells.astype(object)
    number_columns = [name for name, column_type in COLUMN_TYPES.items() if column_type is float]
    table[number_columns] = read_numbers(csv_table, number_columns)
    table["sampled"] = read_booleans(csv_table, "sampled")
    table["verdict"] = table["verdict"].map(str.lower).astype(object)
    for line, verdict in table.loc[~table["verdict"].isin(VERDICTS), "verdict"].items():
        message = f"verdict is {verdict[:40]!r}. Use one of {', '.join(VERDICTS)}."
        csv_table.add_issue(line, "unknown verdict", message)
    if csv_table.issues:
        raise TableError(csv_table.issues)
    return table.reset_index(drop=True)


def match_reviewed_files(prediction: Study, review: Study) -> dict[str, str]:
    """Return the prediction's name for each of the review's recordings that it has."""
    shared_files = {file for file in set(prediction.files) & set(review.files) if Path(file).is_absolute()}
    names = {file: file for file in shared_files}
    if other_files := set(review.files) - shared_files:
        candidates = prediction.select_files(set(prediction.files) - shared_files)
        matches = match_recordings(candidates, review.select_files(other_files))
        names |= {review_file: file for file, review_file in matches.items()}
    return names


def rename_decision_files(decisions: pd.DataFrame, names: dict[str, str]) -> pd.DataFrame:
    """Return the decisions whose `file` is in `names`, with it mapped."""
    decisions = decisions[decisions["file"].isin(list(names))]
    return decisions.assign(file=decisions["file"].map(names).astype(object))


def match_decisions(detections: pd.DataFrame, decisions: pd.DataFrame) -> pd.DataFrame:
    """Return the decision on each of `detections` that has one, with its index. Their files must agree."""
    decisions = decisions[decisions["verdict"].ne(ADDED)]
    decisions = decisions.assign(**get_keys(decisions).to_dict("series"))
    candidates = get_keys(detections[detections["file"].isin(decisions["file"])])
    unique_decisions = decisions.drop_duplicates(KEY_COLUMNS, keep="last")
    matches = candidates.reset_index(names="index").merge(unique_decisions, on=KEY_COLUMNS)
    return matches.set_index("index")


@dataclass(frozen=True)
class ReviewedPrediction:
    """A prediction with the decisions that the study `review` holds on it.

    Attributes:
        detections: From `list_detections`.
        decisions: From `match_decisions`.
        added_events: The decisions that added an event to one of the prediction's recordings.
        file_names: From `match_reviewed_files`.
    """

    prediction: Study
    review: Study
    detections: pd.DataFrame
    decisions: pd.DataFrame
    added_events: pd.DataFrame
    file_names: dict[str, str]

    @classmethod
    def load(cls, prediction: Study, review_directory: Path) -> "ReviewedPrediction":
        """Raises InputError if no decision in `review_directory` is about `prediction`."""
        review = Study.load(review_directory)
        decisions = read_consistently(review_directory, [DECISIONS_FILE], lambda: read_decisions(review.root))
        file_names = match_reviewed_files(prediction, review)
        decisions = rename_decision_files(decisions, file_names)
        detections = list_detections(prediction)
        matches = match_decisions(detections, decisions)
        added_events = decisions[decisions["verdict"].eq(ADDED)]
        if matches.empty and added_events.empty and review.tracks["individual"].eq("").all():
            raise InputError(
                f"review={review_directory} has no decision on a detection of {prediction.root}. Name the "
                "out= of `chimpbench review`, and the prediction with the thresholds that were reviewed."
            )
        return cls(prediction, review, detections, matches, added_events, file_names)

    def apply_decisions(self) -> Study:
        """Return the prediction with corrected events, which gain `verdict` and `reviewer`, and names."""
        columns = ["verdict", "new_label", "reviewer"]
        events = self.detections.drop(columns=columns, errors="ignore")
        events = events.join(self.decisions[[*columns, "new_start", "new_end"]])
        events = events[events["verdict"].ne(REJECTED)].fillna(dict.fromkeys(columns, ""))
        is_moved = events["new_start"].notna() | events["new_end"].notna()
        events.loc[is_moved, events.columns.intersection(TIME_DEPENDENT_COLUMNS)] = ""
        is_relabelled = events["verdict"].eq(RELABELLED)
        events = events.assign(
            start=events["new_start"].fillna(events["start"]),
            end=events["new_end"].fillna(events["end"]),
            label=events["label"].mask(is_relabelled, events["new_label"]),
            score=events["score"].mask(is_relabelled),  # it was the score of another class
        )
        events = pd.concat([events, self._select_added_events()], ignore_index=True)
        events = _merge_new_events(events).drop(columns=["new_start", "new_end", "new_label"])
        return self.prediction.replace_tables(events=events, tracks=self._merge_individuals())

    def _select_added_events(self) -> pd.DataFrame:
        """Return the added events, without those on the tracks of another prediction."""
        events = self.added_events[[*KEY_COLUMNS, "verdict", "reviewer"]]
        tracks = pd.MultiIndex.from_frame(self.detections[["file", "track"]])
        return events[
            events["track"].eq("") | pd.MultiIndex.from_frame(events[["file", "track"]]).isin(tracks)
        ]

    def _merge_individuals(self) -> pd.DataFrame:
        named_tracks = self.review.tracks[self.review.tracks["individual"].ne("")]
        named_tracks = named_tracks[named_tracks["file"].isin(list(self.file_names))]
        review_digests = hash_tracks(self.review.select_files(set(named_tracks["file"])))
        names = {
            (self.file_names[file], review_digests.get((file, track))): individual
            for file, track, individual in named_tracks[["file", "track", "individual"]].to_numpy()
        }
        digests = hash_tracks(self.prediction.select_files({file for file, _ in names}))
        rows = [(*key, names[key[0], digest]) for key, digest in digests.items() if (key[0], digest) in names]
        new_names = pd.DataFrame(rows, columns=["file", "track", "individual"], dtype=object)
        keys = ["file", "track"]
        return new_names.set_index(keys).combine_first(self.prediction.tracks.set_index(keys)).reset_index()


def find_covering_events(events: pd.DataFrame, start: float, end: float) -> pd.DataFrame:
    """Return the `events` that cover at least half of the interval from `start` to `end` seconds."""
    overlap_seconds = np.minimum(events["end"], end) - np.maximum(events["start"], start)
    return events[overlap_seconds >= (end - start) / 2]


def _merge_new_events(events: pd.DataFrame) -> pd.DataFrame:
    """Drop each relabelled or added event that lies within a detection of its label, and confirm that one."""
    is_new = events["verdict"].isin([RELABELLED, ADDED])
    detections = events[~is_new & events["file"].isin(events.loc[is_new, "file"])]
    detection_rows = detections.groupby(["file", "label", "track"]).indices
    merged_indices = []
    for index, event in events[is_new].iterrows():
        candidates = detections.iloc[detection_rows.get((event["file"], event["label"], event["track"]), [])]
        covering_events = find_covering_events(candidates, event["start"], event["end"])
        if len(covering_events):
            events.loc[covering_events.index[0], ["verdict", "reviewer"]] = [ACCEPTED, event["reviewer"]]
            merged_indices.append(index)
    return events.drop(index=merged_indices)
