import numpy as np
import pandas as pd
import pytest

from chimpbench.errors import InputError
from chimpbench.study.csv_io import write_csv
from chimpbench.study.csv_lines import format_csv_line, format_csv_rows
from chimpbench.study.scores import Scores


def test_scores_are_read_in_any_order_and_dialect(tmp_path):
    path = tmp_path / "scores.csv"
    path.write_text("\ufeffscore/hoot;Time;track\r\n0,5;1,0;b\r\n;0,5;b\r\n0,25;0;'=a\r\n", encoding="utf-8")
    scores = Scores.load(path, 0.5, ["hoot"])
    expected = {"=a": ([0], [[0.25]]), "b": ([1, 2], [[np.nan], [0.5]])}
    np.testing.assert_equal(scores.subjects, expected)
    scores.save(path)
    np.testing.assert_equal(Scores.load(path, 0.5, ["hoot"]).subjects, expected)


@pytest.mark.parametrize("row", ["0.5,inf", ",0.5", "inf,0.5", "0.5,high", "0.5"])
def test_invalid_score_row_is_rejected(tmp_path, row):
    (tmp_path / "scores.csv").write_text(f"time,score/hoot\n0,0.1\n{row}\n")
    with pytest.raises(InputError, match=r"scores\.csv line 3"):
        Scores.load(tmp_path / "scores.csv", 0.5, ["hoot"])


def test_formatted_lines_equal_a_written_table(tmp_path):
    table = pd.DataFrame(
        {
            "text": ['a,"b"\nc', "=1+1", None],
            "float64": [0.1 + 0.2, np.nan, 1e-7],
            "float32": np.array([0.1, np.nan, 1e-7], np.float32),
            "integer": [1, -2, 3],
            "nullable": pd.array([1, None, 3], "Int64"),
            "flag": [True, False, True],
        }
    )
    columns = [*table, "absent"]
    write_csv(tmp_path / "table.csv", table.reindex(columns=columns))
    assert format_csv_line(columns) + format_csv_rows(table, columns) == (tmp_path / "table.csv").read_bytes()
