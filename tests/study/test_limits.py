import pytest

import chimpbench
from chimpbench.errors import InputError
from chimpbench.study.tables import Study

BOX_HEADER = "file,label,x1,y1,x2,y2,time"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("recordings", "file,duration\na.mp4,1e12\n"),
        ("events", "file,start,end,label\na.mp4,1,1620669600,hoot\n"),
        ("boxes", f"{BOX_HEADER}\na.mp4,ape,0,0,9,9,1620669600\n"),
        ("reviewed", "file,start,end\na.mp4,1620669600,\n"),
    ],
)
def test_time_above_the_limit_is_rejected_with_its_line(tmp_path, name, text):
    (tmp_path / "recordings.csv").write_text("file\na.mp4\n")
    (tmp_path / f"{name}.csv").write_text(text)
    expected = rf"{name}\.csv line 2: .* above the limit of 10,000,000 s"
    with pytest.raises(InputError, match=expected):
        Study.load(tmp_path)
    with pytest.raises(InputError, match=expected):
        chimpbench.analyze(input=tmp_path, out=tmp_path / "analysis")


def test_header_above_the_column_limit_is_rejected(tmp_path):
    (tmp_path / "recordings.csv").write_text("file," + ",".join(map(str, range(16_000))) + "\na.wav\n")
    with pytest.raises(InputError, match="line 1: 16,001 columns, above the limit"):
        Study.load(tmp_path)


def test_blank_columns_do_not_count_towards_the_limit(tmp_path):
    padding = "," * 16_000
    (tmp_path / "recordings.csv").write_text(f"file,site{padding}\na.wav,north{padding}\nb.wav,,note\n")
    assert Study.load(tmp_path).recordings.to_dict("list") == {
        "file": ["a.wav", "b.wav"],
        "site": ["north", ""],
        "column 3": ["", "note"],
    }
