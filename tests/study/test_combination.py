import numpy as np
import pandas as pd
import pytest

import chimpbench
from chimpbench.config.composition import compose_config
from chimpbench.config.overrides import to_hydra_overrides
from chimpbench.errors import InputError
from chimpbench.study.detection_annotations import DetectionAnnotations
from chimpbench.study.labels import NEGATIVE, POSITIVE, SOURCES, UNKNOWN, Labels
from chimpbench.study.tables import Study
from chimpbench.study.validated_study import ValidatedStudy
from chimpbench.training.plan import plan_run
from tests.helpers.audio import FAST_OVERRIDES, generate_background_audio, write_audio, write_tables

EVENT_HEADER = "file,start,end,label\n"
BOX_HEADER = "file,label,x1,y1,x2,y2,time\n"


def combine_tables(directory, tables_a, tables_b, **options):
    roots = [write_tables(directory / "a", **tables_a), write_tables(directory / "b", **tables_b)]
    return ValidatedStudy(roots, open_media=False, **options).study


def get_targets(study, file, time):
    labels = Labels(study, study.classes).get_subject_labels(file)
    return labels.get_targets(np.array([time], float), 0)[0].tolist()


def test_a_class_that_one_study_did_not_annotate_is_unknown_in_it(tmp_path):
    study = combine_tables(
        tmp_path,
        {"recordings": "file,Camera\n0.wav,north\n", "events": EVENT_HEADER + "0.wav,1,2,hoot\n"},
        {
            "recordings": "file,camera,depth\n0.wav,south,3\n",
            "events": EVENT_HEADER + "0.wav,1,2,knock\n",
            "reviewed": "file,start,end,label\n0.wav,0,5,\n",
        },
    )
    assert study.recordings.to_dict("list") == {
        "file": ["a/0.wav", "b/0.wav"],
        "Camera": ["north", "south"],
        "depth": ["", "3"],
        "study": ["a", "b"],
    }
    assert study.path("b/0.wav") == tmp_path / "b/0.wav"
    assert [get_targets(study, "a/0.wav", time) for time in (1, 9)] == [
        [POSITIVE, UNKNOWN],
        [NEGATIVE, UNKNOWN],
    ]
    assert [get_targets(study, "b/0.wav", time) for time in (4, 9)] == [
        [UNKNOWN, NEGATIVE],
        [UNKNOWN, UNKNOWN],
    ]


def test_label_column_classes_of_another_study_are_unknown(tmp_path):
    study = combine_tables(
        tmp_path,
        {"recordings": "file,call\n0.wav,hoot\n1.wav,knock\n"},
        {"recordings": "file,call\n0.wav,scream\n"},
        label_column="call",
    )
    assert get_targets(study, "a/0.wav", 0) == [POSITIVE, NEGATIVE, UNKNOWN]


def test_unannotated_box_labels_and_frames_without_boxes_stay_unknown(tmp_path):
    study = combine_tables(
        tmp_path,
        {"recordings": "file\nv.mp4\nw.mp4\n", "boxes": BOX_HEADER + "v.mp4,ape,0,0,9,9,1\n"},
        {"recordings": "file\nv.mp4\n", "boxes": BOX_HEADER + "v.mp4,ape,0,0,9,9,1\nv.mp4,head,0,0,4,4,1\n"},
    )
    annotations = DetectionAnnotations(study, ["ape", "head"], SOURCES)
    assert annotations.files == ["a/v.mp4", "b/v.mp4"]
    predicted = pd.concat([study.boxes[1:], study.boxes[1:].assign(time=2.0)])
    for file, expected_labels in (("a/v.mp4", [0]), ("b/v.mp4", [0, 1])):
        (frame,) = annotations.iter_frames(file, predicted)
        assert sorted(frame.predicted.label) == expected_labels


def test_two_studies_may_annotate_different_classes_of_one_recording(tmp_path):
    study = combine_tables(
        tmp_path,
        {"recordings": "file,year\n../0.wav,2012\n", "events": EVENT_HEADER + "../0.wav,1,2,hoot\n"},
        {"recordings": "file,site\n../0.wav,x\n", "events": EVENT_HEADER + "../0.wav,3,4,knock\n"},
    )
    assert study.recordings.to_numpy().tolist() == [["0.wav", "2012", "x", "a+b"]]
    assert get_targets(study, "0.wav", 1) == [POSITIVE, NEGATIVE]


@pytest.mark.parametrize(
    ("file", "year", "label", "message"),
    [
        ("0.wav", 2012, "Hoot", "differ only by case"),
        ("../a/0.wav", 2012, "hoot", "both annotate 'a/0.wav'"),
        ("../a/0.wav", 2013, "knock", "different values of 'year'"),
    ],
)
def test_conflicts_between_studies_are_rejected(tmp_path, file, year, label, message):
    with pytest.raises(InputError, match=message):
        combine_tables(
            tmp_path,
            {"recordings": "file,year\n0.wav,2012\n", "events": EVENT_HEADER + "0.wav,1,2,hoot\n"},
            {"recordings": f"file,year\n{file},{year}\n", "events": f"{EVENT_HEADER}{file},1,2,{label}\n"},
        )


@pytest.mark.parametrize("sweep", [False, True])
def test_listed_paths_are_parsed_literally(tmp_path, sweep):
    roots = [tmp_path / name for name in ("Bossou, Guinea", "Taï [2012]", "2012_01 (b)")]
    for root in roots:
        root.mkdir()
    for override, expected in [
        (f"data.root=[{roots[0]}, {roots[1]},{roots[2]}]", list(map(str, roots))),
        (f"data.root=['{roots[0]}',absent]", [str(roots[0]), "absent"]),
        (f"data.root={roots[0]}", str(roots[0])),
    ]:
        config = compose_config("check", to_hydra_overrides([override], sweep))
        assert config.values["data"]["root"] == expected


def write_hoot_study(root, seed):
    write_audio(root / "2011/0.wav", generate_background_audio(seed, [(2, 4, "hoot")]))
    return write_tables(root, recordings="file\n2011/0.wav\n", events=EVENT_HEADER + "2011/0.wav,2,4,hoot\n")


def test_commands_take_several_studies(cli, audio_study, tmp_path):
    roots = [audio_study, write_hoot_study(tmp_path / "other", seed=100)]
    status, output = cli("check", f"data.root=[{roots[0]},{roots[1]}]")
    assert status == 0
    assert "10 recordings" in output
    assert "no events labelled 'knock'" in output
    overrides = {"data.root": roots, "split.by": "study", "split.test": "other"}
    run = chimpbench.train(*FAST_OVERRIDES, overrides, out=tmp_path / "run")
    assert run.metrics["test/ap/knock"] is None
    assert Study.load(run.out / "predictions").files == [str(roots[1] / "2011/0.wav")]
    result = chimpbench.evaluate(overrides, predictions=run.out, out=tmp_path / "evaluation")
    assert result.metrics["test/ap/hoot"] == run.metrics["test/ap/hoot"] > 0


def test_copies_across_studies_and_output_inside_a_study_are_rejected(audio_study, tmp_path, monkeypatch):
    other = write_hoot_study(tmp_path / "other", seed=100)
    (other / "2011/0.wav").write_bytes((audio_study / "2011/0.wav").read_bytes())
    overrides = {"data.root": [audio_study, other], "split.by": "study", "split.test": "other"}
    config = compose_config("train", to_hydra_overrides([overrides]))
    with pytest.raises(InputError, match="Copies of one recording"):
        plan_run(config, {})
    monkeypatch.chdir(other)
    with pytest.raises(InputError, match="would be inside"):
        plan_run(config, {})
