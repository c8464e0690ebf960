"""`train -m` and `report` after their bookkeeping files were corrupted."""

import pytest

import chimpbench
from chimpbench.report.runs import find_runs
from tests.helpers.audio import FAST_OVERRIDES


@pytest.mark.usefixtures("no_report_figures")
def test_a_sweep_recomputes_corrupt_results_without_training_again(audio_study, tmp_path):
    overrides = [*FAST_OVERRIDES, {"data.root": audio_study, "out": tmp_path}]
    chimpbench.sweep(*overrides)
    (run,) = find_runs(tmp_path)
    checkpoint_time = (run.directory / "last.ckpt").stat().st_mtime_ns

    for pattern in ("run.json", "metrics.json", ".written.json", ".progress/*", "scores/*", "*.npz"):
        paths = list(tmp_path.rglob(pattern))
        assert paths, pattern
        for path in paths:
            path.write_bytes(b"")
    assert [damaged_run.status for damaged_run in find_runs(tmp_path)] == ["unfinished"]

    assert chimpbench.sweep(*overrides).failed == []
    assert [repaired_run.metrics for repaired_run in find_runs(tmp_path)] == [run.metrics]
    assert (run.directory / "last.ckpt").stat().st_mtime_ns == checkpoint_time
