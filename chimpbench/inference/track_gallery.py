"""A prediction's `tracks.csv`, in which users identify each animal, and its page of thumbnails."""

import re
from collections.abc import Mapping
from html import escape
from pathlib import Path
from typing import Any

import pandas as pd

from chimpbench.console import log_warning
from chimpbench.errors import InputError, TableError
from chimpbench.files import hash_json, write_text
from chimpbench.study.csv_io import read_csv_table, write_csv
from chimpbench.study.value_parsing import parse_number
from chimpbench.tracking.identities import PREDICTED_COLUMNS

GENERATED_COLUMNS = ["file", "track", "start", "end", "thumbnails"]
EDITABLE_COLUMNS = ["individual", "age", "sex"]
ARCHIVE_PATTERN = "earlier-tracks-*.txt"
FIRST_BOX_COLUMNS = ("time", "x1", "y1", "x2", "y2")
BOX_CHUNK_ROWS = 100_000
MAX_GALLERY_TRACKS = 20_000
PAGE_HEADER = """<!doctype html><meta charset="utf-8"><title>Tracks</title>
<style>body{font:14px system-ui,sans-serif}figure{display:inline-block;margin:.5em}img{max-width:100%}</style>
<h1>Tracks</h1><p>Identify each animal in tracks.csv, whose thumbnails column names its image.</p>
"""
FIGURE_TEMPLATE = """<figure><img loading="lazy" width="640" height="160" alt="" src="{}">
<figcaption>{}, <b>track {}</b>, {}</figcaption></figure>
"""


def get_thumbnail_name(prefix: str, track: str) -> str:
    """Return the path of a track's thumbnails, relative to the prediction."""
    track_name = track if re.fullmatch(r"[0-9]{1,9}", track) else hash_json(track)[:8]
    return f"thumbnails/{prefix}-{track_name}.jpg"


def write_identities(directory: Path, tracks: pd.DataFrame) -> None:
    """Write `tracks`, which has `GENERATED_COLUMNS`, merged with every cell that users have filled in.

    Filled-in rows that match no track are kept in an archive file, and restored when their track reappears.
    """
    path = directory / "tracks.csv"
    archive_paths = sorted(directory.glob(ARCHIVE_PATTERN), key=lambda archive: -archive.stat().st_mtime_ns)
    current_rows = _read_filled_rows(path)
    # The most recent row for a track comes first, and takes precedence.
    rows = pd.concat([current_rows, *map(_read_filled_rows, archive_paths)], ignore_index=True).fillna("")
    rows = rows.drop(columns=PREDICTED_COLUMNS, errors="ignore").drop_duplicates()
    user_columns = [column for column in rows if column not in GENERATED_COLUMNS]
    matched = rows[user_columns].assign(thumbnails=_match_thumbnails(directory, rows, tracks))
    matched = matched.dropna(subset="thumbnails")
    restored = matched.drop_duplicates("thumbnails")
    repeated_indices = matched.index[matched.duplicated()]
    unmatched = rows.drop(index=restored.index.union(repeated_indices))

    # A row is written to its new file before it is removed from its old one, so an interruption loses none.
    archive_path = None
    if len(unmatched):
        archive_path = directory / ARCHIVE_PATTERN.replace("*", hash_json(unmatched.to_dict("records"))[:8])
        write_csv(archive_path, unmatched)
        log_warning(
            f"{len(unmatched):,} rows that you filled in match no current track. They are in {archive_path}, "
            "and return to tracks.csv when their tracks do."
        )
    tracks = tracks.merge(restored, "left", "thumbnails")
    columns = list(dict.fromkeys(["file", "track", *EDITABLE_COLUMNS, *tracks]))
    write_csv(path, tracks.reindex(columns=columns))
    for stale_path in set(archive_paths) - {archive_path}:
        stale_path.unlink()
    _write_gallery(directory, tracks)


def read_tracks_table(directory: Path) -> pd.DataFrame:
    """Return the cells of `tracks.csv`, if there is one, with at least `file`, `track` and `individual`."""
    path = directory / "tracks.csv"
    if not (path.is_file() and path.stat().st_size):
        return pd.DataFrame(columns=["file", "track", "individual"], dtype=object)
    csv_table = read_csv_table(
        path, ["file", "track"], GENERATED_COLUMNS + EDITABLE_COLUMNS + PREDICTED_COLUMNS
    )
    if csv_table.issues:
        raise TableError(csv_table.issues)
    return csv_table.cells.assign(individual=csv_table.cells.get("individual", ""))


def write_predicted_identities(directory: Path, predicted: pd.DataFrame) -> None:
    """Set the `PREDICTED_COLUMNS` of `tracks.csv` to those of `predicted`, and keep every other cell."""
    tracks = read_tracks_table(directory)
    if "predicted_individual" in tracks and "thumbnails" not in tracks:
        tracks = tracks[_has_user_cells(tracks)]  # the others may be of tracks that no longer exist
    tracks = tracks.drop(columns=PREDICTED_COLUMNS, errors="ignore")
    tracks = pd.concat(
        [tracks, predicted[["file", "track"]].merge(tracks[["file", "track"]], how="left_anti")]
    )
    tracks = tracks.merge(predicted, "left", ["file", "track"])
    write_csv(directory / "tracks.csv", tracks)
    if "thumbnails" in tracks:
        tracks = tracks.dropna(subset="thumbnails").sort_values(
            "similar_group", key=pd.to_numeric, kind="stable"
        )
        _write_gallery(directory, tracks)


def check_named_tracks(
    directory: Path, staging_directory: Path, moved_paths: Mapping[str, str] | None = None
) -> None:
    """Raise `InputError` if new boxes would give the ids in a user's `tracks.csv` to other animals.

    `moved_paths` has the new value of each `file` that differs between the two directories.
    """
    tracks_path = directory / "tracks.csv"
    boxes_paths = [directory / "boxes.csv", staging_directory / "boxes.csv"]
    if not all(path.is_file() and path.stat().st_size for path in (tracks_path, *boxes_paths)):
        return
    named_tracks = read_tracks_table(directory)
    if "predicted_individual" in named_tracks:  # `identifier=` wrote the rows that have nothing else
        named_tracks = named_tracks[_has_user_cells(named_tracks)]
    named_tracks = named_tracks[["file", "track"]]
    named_tracks = _move_files(named_tracks, moved_paths or {})
    old_boxes = _move_files(_read_first_boxes(boxes_paths[0]), moved_paths or {})
    new_boxes = _read_first_boxes(boxes_paths[1])
    pairs = named_tracks.merge(old_boxes).merge(new_boxes, on=["file", "track"], suffixes=("", "_new"))
    for column in FIRST_BOX_COLUMNS:
        changed_rows = pairs[pairs[column] != pairs[f"{column}_new"]]
        if len(changed_rows):
            file, track = changed_rows.iloc[0][["file", "track"]]
            raise InputError(
                f"{tracks_path} describes track {track} of {file}, which this run tracks differently, so "
                "that id could now be another animal's. Move tracks.csv, or choose another out=."
            )


def move_named_tracks(directory: Path, moved_paths: Mapping[str, str]) -> None:
    """Replace each of `moved_paths` in the `tracks.csv` that a user wrote for a detector's prediction."""
    if moved_paths and len(tracks := read_tracks_table(directory)):
        write_csv(directory / "tracks.csv", _move_files(tracks, moved_paths))


def _move_files(table: pd.DataFrame, moved_paths: Mapping[str, str]) -> pd.DataFrame:
    return table.assign(file=table["file"].map(lambda file: moved_paths.get(file, file)))


def _read_first_boxes(path: Path) -> pd.DataFrame:
    """Return the first box of each track, as text, from a `boxes.csv` that `predict` wrote."""
    columns = ["file", "track", *FIRST_BOX_COLUMNS]
    with pd.read_csv(
        path, usecols=columns.__contains__, dtype=object, na_filter=False, chunksize=BOX_CHUNK_ROWS
    ) as chunks:
        first_boxes = [
            chunk.reindex(columns=columns, fill_value="").drop_duplicates(["file", "track"])
            for chunk in chunks
        ]
    return pd.concat(first_boxes).drop_duplicates(["file", "track"])


def _read_filled_rows(path: Path) -> pd.DataFrame:
    """Return the rows of a `tracks.csv` or an archive in which a user has filled in any cell."""
    if not path.is_file() or path.stat().st_size == 0:
        return pd.DataFrame(columns=GENERATED_COLUMNS)
    csv_table = read_csv_table(path, ["file", "track", "thumbnails"], GENERATED_COLUMNS + EDITABLE_COLUMNS)
    if csv_table.issues:
        raise TableError(csv_table.issues)
    return csv_table.cells[_has_user_cells(csv_table.cells)]


def _has_user_cells(tracks: pd.DataFrame) -> pd.Series:
    return tracks.drop(columns=GENERATED_COLUMNS + PREDICTED_COLUMNS, errors="ignore").ne("").any(axis=1)


def _match_thumbnails(directory: Path, rows: pd.DataFrame, tracks: pd.DataFrame) -> pd.Series:
    """Return, for each of `rows`, the `thumbnails` of the same animal in `tracks`, or None.

    A recording that is scored again gets new thumbnail names. A track is then the same animal if it has the
    same file, the same id and byte-identical thumbnails, which are what the user identified it from.
    """
    current_names = set(tracks["thumbnails"])
    names_by_track = {(row.file, row.track): row.thumbnails for row in tracks.itertuples()}

    def find_match(file: str, track: str, old_name: str) -> str | None:
        if old_name in current_names:
            return old_name
        new_name = names_by_track.get((file, track))
        if new_name is None:
            return None
        paths = (directory / old_name, directory / new_name)
        is_same = all(path.is_file() for path in paths) and paths[0].read_bytes() == paths[1].read_bytes()
        return new_name if is_same else None

    matches = [find_match(row.file, row.track, row.thumbnails) for row in rows.itertuples()]
    return pd.Series(matches, rows.index, dtype=object)


def _describe_track(row: Any) -> str:
    start, end = (parse_number(str(seconds)) for seconds in (row.start, row.end))
    description = f"{start:.0f} to {end:.0f} s"
    if isinstance(getattr(row, "similar_group", None), str):
        description += f", group {row.similar_group}, predicted: {row.predicted_individual}"
    return description


def _write_gallery(directory: Path, tracks: pd.DataFrame) -> None:
    figures = (
        FIGURE_TEMPLATE.format(*map(escape, (row.thumbnails, row.file, row.track, _describe_track(row))))
        for row in tracks.head(MAX_GALLERY_TRACKS).itertuples()
    )
    page = PAGE_HEADER + "".join(figures)
    # A file name that is not valid UTF-8 has surrogates, which cannot be written.
    write_text(directory / "tracks.html", page.encode(errors="replace").decode())
