import pandas as pd

from chimpbench.study.tables import Study
from chimpbench.study.timestamps import find_timestamp_issues, get_start_timestamps


def test_clock_offset_is_added_and_ambiguous_timestamps_are_reported(tmp_path):
    (tmp_path / "recordings.csv").write_text(
        "file,recorded_at,clock_offset\n"
        "plain.wav,2013-01-31 14:05:00,\n"
        "fast.wav,2013-01-31T00:00:30+02:00,-90.5\n"
        "day first.wav,01/02/2013 14:05,\n"
        "in words.wav,2013-01-31 14:05:00,an hour\n"
    )
    study = Study.load(tmp_path)
    assert get_start_timestamps(study) == {
        "plain.wav": pd.Timestamp("2013-01-31 14:05:00"),
        "fast.wav": pd.Timestamp("2013-01-30 23:58:59.5+02:00"),
    }
    assert [issue.line for issue in find_timestamp_issues(study)] == [4, 5]
