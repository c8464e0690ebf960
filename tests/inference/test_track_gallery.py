"""What users type into a prediction's `tracks.csv`, across reruns."""

import pandas as pd
import pytest

from chimpbench.errors import InputError
from chimpbench.files import write_text
from chimpbench.inference.track_gallery import (
    GENERATED_COLUMNS,
    check_named_tracks,
    get_thumbnail_name,
    write_identities,
)


def write_tracks(directory, prefix, animals):
    """Rerun with one track for each of `animals`, whose text stands for its thumbnail image."""
    rows = []
    for track, animal in enumerate(animals, start=1):
        name = get_thumbnail_name(prefix, str(track))
        write_text(directory / name, animal)
        rows.append(("a.mp4", str(track), 0.0, 9.0, name))
    write_identities(directory, pd.DataFrame(rows, columns=GENERATED_COLUMNS))
    return pd.read_csv(directory / "tracks.csv", keep_default_na=False)["individual"].tolist()


def write_names(directory, names):
    tracks = pd.read_csv(directory / "tracks.csv").assign(individual=names)
    tracks.to_csv(directory / "tracks.csv", index=False)


@pytest.fixture
def directory(tmp_path):
    write_tracks(tmp_path, "first", ["red", "green"])
    write_names(tmp_path, ["Jiré", "Foaf"])
    return tmp_path


@pytest.mark.parametrize("prefix", ["first", "rescored"])
def test_names_are_restored_with_their_recording(directory, prefix):
    for _ in range(2):
        assert write_tracks(directory, "first", []) == []
        assert len(list(directory.glob("earlier-tracks-*"))) == 1
    assert write_tracks(directory, prefix, ["red", "green"]) == ["Jiré", "Foaf"]
    assert not list(directory.glob("earlier-tracks-*"))
    write_names(directory, ["", "Foaf"])
    assert write_tracks(directory, prefix, ["red", "green"]) == ["", "Foaf"]


def test_names_are_not_attached_to_another_animal_with_the_same_id(directory):
    assert write_tracks(directory, "swapped", ["green", "red"]) == ["", ""]
    write_names(directory, ["Yo", ""])
    assert write_tracks(directory, "restored", ["red", "blue"]) == ["Jiré", ""]
    (archive_path,) = directory.glob("earlier-tracks-*")
    assert sorted(pd.read_csv(archive_path)["individual"]) == ["Foaf", "Yo"]


def test_malformed_row_is_reported_and_preserved(directory):
    text = (directory / "tracks.csv").read_text().replace("Foaf", "Foaf, adult")
    (directory / "tracks.csv").write_text(text)
    with pytest.raises(InputError, match=r"tracks\.csv line 3"):
        write_tracks(directory, "first", ["red", "green"])
    assert (directory / "tracks.csv").read_text() == text


def test_renumbered_detector_tracks_do_not_inherit_names(tmp_path):
    boxes = "file,time,x1,y1,x2,y2,track\na.mp4,0,0,0,9,9,{}\na.mp4,0,20,0,29,9,{}\n"
    write_text(tmp_path / "tracks.csv", "file,track,individual\na.mp4,1,Foaf\n")
    write_text(tmp_path / "boxes.csv", boxes.format(1, 2))
    write_text(tmp_path / "staged/boxes.csv", boxes.format(1, 3))
    check_named_tracks(tmp_path, tmp_path / "staged")
    write_text(tmp_path / "staged/boxes.csv", boxes.format(2, 1))
    with pytest.raises(InputError, match=r"track 1 of a\.mp4"):
        check_named_tracks(tmp_path, tmp_path / "staged")
