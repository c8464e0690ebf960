import io
from itertools import count

from rich.console import Console

from chimpbench.console import track_progress


def test_log_lines_have_throughput_and_time_remaining(monkeypatch, capsys):
    clock = [0.0]
    monkeypatch.setattr("chimpbench.console.monotonic", lambda: clock[0])
    for _ in track_progress("abc", "Scoring", byte_counts=[20_000_000, 60_000_000, 120_000_000]):
        clock[0] += 20
    for _ in track_progress(zip(count(), "ab"), "Reading"):
        clock[0] += 10
    assert capsys.readouterr().err.splitlines() == [
        "Scoring: 1 of 3, 3.0/min, 1.0 MB/s, 3 min left",
        "Scoring: 2 of 3, 3.0/min, 2.0 MB/s, 60 s left",
        "Scoring: 3 of 3, 3.0/min, 3.3 MB/s",
        "Reading: 2, 6.0/min",
    ]


def test_terminal_shows_nested_bars_with_literal_names(monkeypatch):
    terminal = io.StringIO()
    monkeypatch.setattr("chimpbench.console._stderr", Console(file=terminal, force_terminal=True, width=100))
    monkeypatch.setenv("TERM", "xterm")
    items = [item for name in track_progress("ab", "[/b] files") for item in track_progress([1, 2], name)]
    assert items == [1, 2, 1, 2]
    assert "[/b] files" in terminal.getvalue()
    assert "2 of 2" in terminal.getvalue()
