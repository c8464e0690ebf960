import shutil

import numpy as np
import pandas as pd
import pytest
import torch

import chimpbench
from chimpbench.checkpoints.io import load_checkpoint
from chimpbench.config.composition import compose_config
from chimpbench.config.overrides import to_hydra_overrides
from chimpbench.errors import InputError
from chimpbench.files import compute_content_digest
from chimpbench.media.audio import stream_audio
from chimpbench.media.image import read_image
from chimpbench.study.leakage import StudyContents, TrainingRecordings, check_validation_files
from chimpbench.study.tables import Study
from chimpbench.study.validated_study import ValidatedStudy
from chimpbench.training.plan import plan_run
from tests.helpers.audio import FAST_OVERRIDES, SAMPLE_RATE, write_audio
from tests.helpers.detection import write_blob_study


@pytest.fixture(scope="module")
def reencoded_study(audio_study, tmp_path_factory):
    """`audio_study`, with every recording converted to MP3."""
    root = tmp_path_factory.mktemp("mp3")
    for path in audio_study.rglob("*.wav"):
        samples = np.concatenate(list(stream_audio(path, SAMPLE_RATE)))
        write_audio(root / path.relative_to(audio_study).with_suffix(".mp3"), samples)
    for path in audio_study.glob("*.csv"):
        (root / path.name).write_text(path.read_text(encoding="utf-8").replace(".wav", ".mp3"), "utf-8")
    return root


def make_plan(root, output_directory, **options):
    overrides = to_hydra_overrides([*FAST_OVERRIDES, {"data.root": root, "out": output_directory} | options])
    return plan_run(compose_config("train", overrides), {})


def read_assignments(run):
    return pd.read_csv(run.out / "split.csv", index_col="file")["split"]


def test_a_reencoded_training_recording_in_the_test_set_is_rejected(audio_study, reencoded_study, tmp_path):
    root = shutil.copytree(audio_study, tmp_path / "study")
    shutil.copy(reencoded_study / "2011/0.mp3", root / "copy.mp3")
    with (root / "recordings.csv").open("a", encoding="utf-8") as table:
        table.write("copy.mp3,2013,2013-03-01 06:00:00\n")
    with pytest.raises(InputError, match=r"2011/0.wav \(train\) and copy.mp3 \(test\)"):
        make_plan(root, tmp_path / "out")


def test_evaluate_excludes_reencoded_recordings_and_names_unknown_classes(
    audio_run, reencoded_study, tmp_path, cli
):
    root = shutil.copytree(reencoded_study, tmp_path / "study")
    with (root / "events.csv").open("a", encoding="utf-8") as table:
        table.write("2013/0.mp3,0.1,0.2,sneeze\n")
    status, output = cli(
        "evaluate", f"data.root={root}", f"checkpoint={audio_run.out}", f"out={tmp_path}/out"
    )
    assert status == 0
    assert "Excluding 6 recordings" in output
    assert "has no output for the study's classes 'sneeze'" in output


def test_predict_marks_reencoded_training_recordings(audio_run, reencoded_study, tmp_path):
    chimpbench.predict(checkpoint=audio_run.out, input=reencoded_study, out=tmp_path)
    recordings = pd.read_csv(tmp_path / "recordings.csv")
    assert recordings["trained_on"].tolist() == (recordings["year"] < 2013).tolist()


@pytest.mark.parametrize(
    ("split", "message"),
    [
        ({"split.test": 2011}, "learned from the test recordings"),
        ({"split.val": 2011}, "trained on the validation"),
    ],
)
def test_init_rejects_a_source_run_that_trained_on_held_out_data(
    audio_run, reencoded_study, tmp_path, split, message
):
    plan = make_plan(reencoded_study, tmp_path, **{"model.audio.init": audio_run.out} | split)
    with pytest.raises(InputError, match=message):
        plan.task.build_network(plan)


def test_init_accepts_a_source_run_with_the_same_split(audio_study, audio_run, tmp_path):
    plan = make_plan(audio_study, tmp_path, **{"model.audio.init": audio_run.out})
    _, training_digests = plan.task.build_network(plan)
    training = TrainingRecordings(training_digests, "train")
    for file, split_name in read_assignments(audio_run).items():
        assert training.has_file(audio_study / file) == (split_name == "train")


def test_a_source_run_with_only_digests_is_checked_against_its_split_table(audio_study, audio_run, tmp_path):
    assignments = read_assignments(audio_run)
    contents = StudyContents(Study.load(audio_study), assignments.index)
    training_digests = {contents.digests[file] for file in assignments.index[assignments != "test"]}
    training = assignments.index[assignments == "train"].tolist()
    validation = assignments.index[assignments == "val"].tolist()
    assert TrainingRecordings(training_digests).has_file(audio_study / training[0])
    check_validation_files(contents, validation, training_digests, "init", audio_run.out / "best.ckpt")
    check_validation_files(contents, validation, training_digests, "init", tmp_path / "best.ckpt")
    with pytest.raises(InputError, match="trained on the validation"):
        check_validation_files(contents, training, training_digests, "init", audio_run.out / "best.ckpt")


def test_compose_uses_no_reencoded_test_image(tmp_path):
    root = tmp_path / "study"
    root.mkdir()
    study = Study.load(write_blob_study(root, outlined=True))
    cutouts = tmp_path / "cutouts"
    cutouts.mkdir()
    names = {"1.png": "training.jpg", "37.png": "test.jpg"}
    for file, name in names.items():
        read_image(study.path(file)).save(cutouts / name, quality=90)
    boxes = study.boxes[study.boxes["file"].isin(names)].replace({"file": names})
    Study(cutouts, pd.DataFrame({"file": list(names.values())}), boxes=boxes).save()
    output_directory = chimpbench.compose(
        {"data.root": root, "cutouts": cutouts, "pictures": 8}, out=tmp_path / "out"
    ).out
    sources = " ".join(Study.load(output_directory).recordings["made_from"]).split()
    assert compute_content_digest(cutouts / "training.jpg") in sources
    assert compute_content_digest(cutouts / "test.jpg") not in sources


def test_a_checkpoint_names_no_recording(audio_run):
    record = torch.load(audio_run.out / "best.ckpt", weights_only=True)["chimpbench"]
    assert ".wav" not in repr(record)
    assert len(load_checkpoint(audio_run.out / "best.ckpt").training_digests) == 12


def test_a_run_with_a_checkpoint_keeps_its_stored_split(audio_study, tmp_path):
    plan = make_plan(audio_study, tmp_path)
    with plan.run_directory.lock_directory():
        plan.run_directory.update_record(split=plan.split.description, held_out=plan.split.held_out)
    stored = plan.split.assignments.replace({"train": "val", "val": "train"})
    stored.rename_axis("file").rename("split").to_csv(tmp_path / "split.csv")
    (tmp_path / "last.ckpt").touch()
    assert make_plan(audio_study, tmp_path).split.assignments.to_dict() == stored.to_dict()


@pytest.mark.parametrize("study_fixture", ["audio_study", "detection_study"])
def test_default_split_holds_out_recordings_for_events_and_for_boxes(request, study_fixture):
    study = ValidatedStudy(str(request.getfixturevalue(study_fixture)))
    assignments = study.create_split().assignments
    assert sorted(assignments.index) == sorted(study.study.files)
    assert set(assignments) == {"train", "val", "test"}
