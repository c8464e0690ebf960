import numpy as np
import pytest

from chimpbench.errors import InputError
from chimpbench.study.detection_files import read_detections, save_detections
from chimpbench.study.score_files import is_complete_score_file


def generate_frames(frame_count, box_count=40):
    """Yield each frame's rows: boxes that jitter around fixed positions, at a variable frame rate."""
    generator = np.random.default_rng(0)
    corners = generator.uniform(5, 1500, (box_count, 2))
    boxes = np.hstack([corners, corners + generator.uniform(20, 300, (box_count, 2))])
    scores = 0.01 + generator.permutation(box_count) / 100
    for frame_index in range(frame_count):
        rows = np.column_stack(
            [
                (boxes + generator.normal(0, 0.3, boxes.shape)).round(1),
                (scores + generator.uniform(0, 0.002, box_count)).round(6),
                np.arange(box_count) % 3,
                np.tile([round(9e6 + frame_index / 29.97, 6), 2 * frame_index], (box_count, 1)),
            ]
        )
        yield rows[np.argsort(-rows[:, 4])][: 0 if frame_index % 7 == 3 else None]


@pytest.mark.parametrize("frame_count", [0, 1, 300])
@pytest.mark.parametrize("suffix", [".npy", ".parquet"])
def test_rows_are_read_back_exactly(tmp_path, monkeypatch, suffix, frame_count):
    monkeypatch.setattr("chimpbench.study.detection_files.MIN_GROUP_ROWS", 1000)
    path = tmp_path / f"scores{suffix}"
    save_detections(path, generate_frames(frame_count))
    expected = np.concatenate([np.empty((0, 8)), *generate_frames(frame_count)])
    np.testing.assert_array_equal(read_detections(path), expected)
    np.testing.assert_array_equal(read_detections(path, 0.2), expected[expected[:, 4] >= 0.2])


def test_parquet_file_is_small_and_its_corruption_is_reported(tmp_path):
    path = tmp_path / "scores.parquet"
    save_detections(path, generate_frames(300))
    assert path.stat().st_size < read_detections(path).nbytes / 10
    assert is_complete_score_file(path)
    contents = path.read_bytes()
    for corrupt_contents in (contents[:3000] + bytes(8) + contents[3008:], contents[:3000], b""):
        path.write_bytes(corrupt_contents)
        with pytest.raises(InputError, match="is damaged"):
            read_detections(path)
    assert not is_complete_score_file(path)
