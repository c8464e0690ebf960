import pickle
import random

import pandas as pd
import pytest

from chimpbench.study import csv_blocks
from chimpbench.study.csv_io import read_csv_table
from chimpbench.study.tables import Study
from chimpbench.study.validation import validate_study
from tests.helpers.streaming import use_small_blocks

FILES = ["b.mp4", "é.mp4", "a.mp4", "empty.mp4"]
HEADER = ["file", "label", "x1", "y1", "x2", "y2", "time", "track", "note"]
UNUSUAL_CELLS = [
    *(
        "",
        " 7 ",
        "\xa07",
        "NA",
        "1,234",
        "1.234",
        "2,5",
        "1e1",
        "-3",
        "0:01.5",
        "1e9",
        "ten",
        "007",
        "\ufeffa",
    ),
    *(
        '"two\nlines"',
        '"a,b;c"',
        '" a"',
        'a"b',
        '"a""b"',
        '"a"b',
        "'=1",
        "'",
        "./a.mp4",
        "e\u0301.mp4",
        "file",
    ),
]


def write_messy_study(root, seed):
    generator = random.Random(seed)
    separator = generator.choice(",,;\t")
    header = HEADER + generator.choice([[], [], [], [""]])
    rows = [
        [FILES[index // 12], "ape", "1.5", "2", "30", f"{40 + index}", f"{index / 4}", f"0{index % 2}", ""]
        + [""] * (len(header) - len(HEADER))
        for index in range(36)
    ]
    if generator.random() < 0.5:
        generator.shuffle(rows)
    if generator.random() < 0.3:
        rows = [[f'"{cell}"' for cell in row] for row in rows]
    for _ in range(4):
        generator.choice(rows)[generator.randrange(len(header))] = generator.choice(UNUSUAL_CELLS)
    rows.insert(
        generator.randrange(36), generator.choice([[], [""] * len(header), header, [*HEADER, "a", "b"]])
    )
    lines = [*generator.choice([[], [["A title"], []]]), header, *rows]
    line_break = generator.choice(["\n", "\n", "\r\n", "\r"])
    text = line_break.join(map(separator.join, lines)) + generator.choice(["", line_break])
    (root / "boxes.csv").write_bytes(text.encode(generator.choice(["utf-8", "utf-8-sig", "utf-16"])))
    (root / "recordings.csv").write_text("\n".join(["file", *FILES]), encoding="utf-8")


def list_issues(report):
    return sorted(map(str, report.issues))


@pytest.mark.parametrize("seed", range(12))
def test_streamed_table_equals_loaded_table(tmp_path, seed):
    write_messy_study(tmp_path, seed)
    expected = validate_study(tmp_path, open_media=False)
    with use_small_blocks(150, 10):
        report = validate_study(tmp_path, open_media=False)
        assert list_issues(report) == list_issues(expected)
        assert report.study.compute_fingerprint() == expected.study.compute_fingerprint()
        recordings = dict(report.study.iter_recordings("boxes"))
    assert "boxes" not in vars(report.study)
    assert list(recordings)[:3] == FILES[:3]
    pd.testing.assert_frame_equal(pd.concat(recordings.values()).sort_index(), expected.study.boxes)
    pd.testing.assert_frame_equal(report.study.boxes, expected.study.boxes)


@pytest.mark.parametrize("cell", UNUSUAL_CELLS)
def test_blocks_have_the_cells_of_the_whole_file(tmp_path, cell):
    path = tmp_path / "table.csv"
    path.write_text(f"file,note\na,b\n{cell},note\na,b\na,{cell}\n,\na,b\n", encoding="utf-8")
    expected = read_csv_table(path, ["file"])
    with use_small_blocks(1):
        blocks = list(csv_blocks.CsvBlockReader(path, ["file"]).iter_blocks())
    assert pd.concat(block.cells for block in blocks).to_dict("index") == expected.cells.to_dict("index")
    assert [issue for block in blocks for issue in block.issues] == expected.issues


@pytest.mark.parametrize(
    ("last_line", "expected"),
    [
        (b"a.mp4,\xe9,0,0,9,9", "line 5002: the text's encoding is not UTF-8"),
        (b'a.mp4,"ape,0,0,9,9', "line 5002: a quotation mark is never closed"),
        (b"a.mp4,ape,0,0,9,nine", "line 5002: y2 is 'nine', not a number"),
    ],
)
def test_error_in_a_late_block_names_its_line(tmp_path, last_line, expected):
    (tmp_path / "recordings.csv").write_text("file\na.mp4\n")
    (tmp_path / "boxes.csv").write_bytes(
        b"file,label,x1,y1,x2,y2\n" + b"a.mp4,ape,0,0,9,9\n" * 5000 + last_line
    )
    with use_small_blocks(30_000, 2000):
        (issue,) = validate_study(tmp_path, open_media=False).issues
    assert expected in str(issue)


def test_late_decimal_comma_applies_to_earlier_blocks(tmp_path):
    (tmp_path / "recordings.csv").write_text("file\na.mp4\n")
    rows = ["file\tlabel\tx1\ty1\tx2\ty2", "a.mp4\tape\t1,250\t0\t9\t9", "a.mp4\tape\t2,5\t0\t9\t9"]
    (tmp_path / "boxes.csv").write_text("\n".join(rows))
    with use_small_blocks(1):
        assert Study.load(tmp_path).boxes["x1"].tolist() == [1.25, 2.5]


def test_copies_of_a_study_leave_its_boxes_on_disk(tmp_path):
    (tmp_path / "recordings.csv").write_text("file\na.mp4\nb.mp4\n")
    (tmp_path / "events.csv").write_text("not a table")
    (tmp_path / "boxes.csv").write_text(
        "file,label,x1,y1,x2,y2\n" + "a.mp4,ape,0,0,9,9\nb.mp4,01,1,1,9,9\n" * 20
    )
    with use_small_blocks(100, 5):
        study = Study.load(tmp_path, tables=["boxes"])
        copy = study.select_files(["b.mp4"]).rename_files({"b.mp4": "c.mp4"}).replace_tables(reviewed=None)
        copy.root = tmp_path / "copy"
        copy.save()
    assert "boxes" not in vars(study) | vars(copy)
    saved_boxes = Study.load(copy.root).boxes
    assert saved_boxes[["file", "label", "x1"]].to_numpy().tolist() == [["c.mp4", "01", 1.0]] * 20
    assert pickle.loads(pickle.dumps(copy)).boxes.index.tolist() == list(range(3, 42, 2))


def test_file_name_that_is_not_valid_unicode_is_accepted(tmp_path):
    assert Study(tmp_path, pd.DataFrame({"file": ["caf\udce9.wav"]})).files == ["caf\udce9.wav"]
