"""Scored annotations are never ground truth."""

import pytest

import chimpbench
from tests.helpers.import_harness import RAVEN, get_events, get_rows

SCORED_FILES = {
    "raven": ("a.txt", f"{RAVEN}→Species→Confidence\n1→S→1→3→6→owl→0.12\n"),
    "percentages": ("a.txt", f"{RAVEN}→Species→Score\n1→S→1→3→6→owl→87\n"),
    "logits": ("a.csv", "start,end,label,logit\n3,6,owl,-1.5\n"),
    "probability": ("a.csv", "start,end,label,probability\n3,6,owl,0.5\n"),
    "audacity": ("a.txt", "3.0→6.0→owl→0.9100\n"),
    "no detections": ("a.txt", f"{RAVEN}→Species→Confidence\n"),
    "nocall": ("a.txt", f"{RAVEN}→Species→Confidence\n1→S→1→0→3→nocall→1.0\n"),
    "empty file": ("a.BirdNET.results.txt", ""),
}


def get_sources(study):
    return sorted(set(get_rows(study.reviewed, "file label source")))


@pytest.mark.parametrize("case", SCORED_FILES)
def test_scored_annotations_have_source_model(import_harness, case):
    import_harness.write_audio("a.wav")
    import_harness.write(*SCORED_FILES[case])
    study = import_harness.load_study()
    assert get_sources(study) == [("a.wav", "", "model")]
    assert get_events(study) in ([], [("a.wav", 3, 6, "owl")])
    assert get_sources(import_harness.load_study("reviewed_source=full")) == [("a.wav", "", "full")]


@pytest.mark.parametrize("rating", ["high", "4", ""])
def test_manual_rating_is_not_a_score(import_harness, rating):
    import_harness.write("a.csv", f"start,end,label,confidence\n3,6,owl,{rating}\n")
    assert get_sources(import_harness.load_study()) == [("a", "", "full")]


def test_negatives_of_a_model_have_source_model(import_harness):
    for name in "abc":
        import_harness.write_audio(f"{name}.wav")
    import_harness.write("t.csv", "file,start,end,label,score\na,,,,\nb,3,6,owl,0.1\n")
    study = import_harness.load_study("reviewed=all", "min_score=0.5")
    assert get_sources(study) == [(f"{name}.wav", "", "model") for name in "abc"]


def test_manual_table_does_not_make_detections_ground_truth(import_harness):
    import_harness.write("a.csv", "start,end,label,score\n3,6,owl,0.9\n")
    import_harness.write("a.txt", "10→12→gibbon\n")
    manual_rows = [row for row in get_sources(import_harness.load_study()) if row[2] == "full"]
    assert manual_rows == [("a", "gibbon", "full")]


def test_raven_export_of_scored_events_is_model_output(import_harness):
    import_harness.write_audio("a.wav")
    import_harness.write_audio("b.wav")
    import_harness.write("t.csv", "file,start,end,label,score\na,3,6,owl,0.9\nb,,,,\n")
    output_directory = import_harness.root / "export"
    chimpbench.export(input=import_harness.load_study().root, format="raven", out=output_directory)
    study = import_harness.load_study(annotations=output_directory)
    assert get_sources(study) == [("a.wav", "", "model"), ("b.wav", "", "model")]
