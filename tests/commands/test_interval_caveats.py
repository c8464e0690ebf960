"""What the terminal and the report say about chance levels and missing intervals."""

import pandas as pd

import chimpbench
from chimpbench.report.gating import save_gate_curve
from tests.helpers.audio import write_tables


def evaluate_and_report(tmp_path, predicted_starts, rare_row=""):
    """Evaluate events that start at these seconds in 8 recordings, where each true one starts at 2 s."""
    recordings = "file,duration\n" + "".join(f"{index}.wav,20\n" for index in range(8))
    for name, starts in (("annotations", [2] * 8), ("_model", predicted_starts)):
        rows = "".join(f"{index}.wav,{start},{start + 2},_hoot\n" for index, start in enumerate(starts))
        write_tables(tmp_path / name, recordings=recordings, events=f"file,start,end,label\n{rows}{rare_row}")
    output_directory = tmp_path / "out"
    chimpbench.evaluate(
        {"data.root": tmp_path / "annotations", "predictions": tmp_path / "_model", "out": output_directory}
    )
    return output_directory


def read_report(output_directory):
    chimpbench.make_report(input=output_directory)
    return (output_directory / "report.html").read_text(encoding="utf-8")


def read_terminal(capsys):
    return " ".join(capsys.readouterr().out.split())


def test_an_interval_that_includes_chance_or_is_missing_is_stated(tmp_path, capsys):
    output_directory = evaluate_and_report(tmp_path, [2, *[10] * 7], "0.wav,15,17,drum\n")
    terminal = read_terminal(capsys)
    assert "includes chance for" in terminal
    assert "No interval for 'drum': fewer than 2 test recordings" in terminal
    page = read_report(output_directory)
    for text in (page, read_terminal(capsys)):
        assert "includes chance for" in text
        assert "No interval for" in text


def test_a_perfect_model_is_above_chance_and_its_interval_has_a_width(tmp_path, capsys):
    output_directory = evaluate_and_report(tmp_path, [2] * 8)
    assert "includes chance" not in read_terminal(capsys)
    page = read_report(output_directory)
    assert "includes chance" not in page
    assert "[0.729, 1.000]" in page


def test_a_label_that_starts_with_an_underscore_is_in_the_legend(tmp_path):
    curve = pd.DataFrame({"label": "_hoot", "threshold": [0.1, 0.5], "skipped": [0.2, 0.8], "recall": 1.0})
    save_gate_curve(curve, tmp_path, synthetic=False)
    assert ">_hoot<" in (tmp_path / "gate.svg").read_text(encoding="utf-8")
