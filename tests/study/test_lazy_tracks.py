import numpy as np

from chimpbench.study.lazy_tracks import LazyTracks
from chimpbench.study.tables import Study
from chimpbench.study.tracks import group_tracks_by_file


def test_lazy_tracks_equal_eager_ones_without_loading_the_boxes(video_study, monkeypatch):
    monkeypatch.setattr("chimpbench.study.lazy_tracks.BATCH_ROWS", 500)
    expected = group_tracks_by_file(Study.load(video_study))
    monkeypatch.setattr("chimpbench.study.tables.MAX_LOADED_BYTES", 0)
    study = Study.load(video_study)
    tracks = LazyTracks(study)
    np.testing.assert_equal(dict(tracks), expected)
    assert tracks.get("absent.mp4") is None
    assert "boxes" not in vars(study)
