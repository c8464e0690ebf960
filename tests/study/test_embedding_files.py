from pathlib import Path

import numpy as np
import pytest

from chimpbench.errors import InputError, MediaError
from chimpbench.study.embedding_files import EmbeddingFiles

RECORDING = Path("/drive/site/clip.1.wav")


def read_first_feature(directory, times, track=""):
    return EmbeddingFiles(directory).read_embeddings(RECORDING, track, np.array(times), 6.0, 2)[:, 0].tolist()


def test_the_longest_matching_path_is_used(tmp_path):
    for value, name in enumerate(["clip.1.npy", "other/clip.1.npy", "site/clip.1.wav.npy"]):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        np.save(tmp_path / name, [value, value])
    assert read_first_feature(tmp_path, [0, 5]) == [2, 2]
    with pytest.raises(MediaError, match=r"has no unknown\.npy"):
        EmbeddingFiles(tmp_path).find_file(Path("/drive/unknown.wav"))


def test_rows_without_times_divide_the_recording_evenly(tmp_path):
    np.save(tmp_path / "clip.1.npy", np.arange(3).repeat(2).reshape(3, 2))
    assert read_first_feature(tmp_path, [0, 1.9, 2.1, 3.9, 4.1, 6]) == [0, 0, 1, 1, 2, 2]


def test_rows_are_selected_by_track_and_time(tmp_path):
    embeddings = np.arange(3).repeat(2).reshape(3, 2)
    np.savez(tmp_path / "clip.1.npz", embeddings=embeddings, times=[5, 3, 1], tracks=[7, 8, 7])
    assert read_first_feature(tmp_path, [2.9, 3.1], "7") == [2, 0]
    with pytest.raises(MediaError, match="no rows for track 9"):
        read_first_feature(tmp_path, [0], "9")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"embeddings": np.ones((2, 3))}, "has 3 features"),
        ({"embeddings": np.ones((2, 2, 2))}, "of shape"),
        ({"features": np.ones((2, 2))}, "as `embeddings`"),
        ({"embeddings": [[1, np.nan]]}, "not finite"),
        ({"embeddings": np.ones((2, 2)), "times": [0]}, "one value for each"),
        ({"embeddings": np.ones((2, 2)), "times": [0, 3000]}, "Use seconds"),
        ({"embeddings": np.array([{}, {}])}, "Python objects"),
    ],
)
def test_invalid_files_are_rejected(tmp_path, arrays, message):
    np.savez(tmp_path / "clip.1.npz", **arrays)
    with pytest.raises(MediaError, match=message):
        read_first_feature(tmp_path, [0])


def test_two_files_for_one_recording_are_rejected(tmp_path):
    np.save(tmp_path / "clip.npy", [1])
    np.savez(tmp_path / "clip.npz", embeddings=[1])
    with pytest.raises(InputError, match="same recording"):
        EmbeddingFiles(tmp_path)
