"""From videos with no labels: a pretrained detector, proposals, and who each track is."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import chimpbench
from chimpbench.errors import InputError
from chimpbench.media.container import probe_media
from chimpbench.study.tables import Study
from tests.helpers.audio import write_tables
from tests.helpers.detection import TINY_YOLO_OVERRIDES
from tests.helpers.pretrained_detectors import draw_squares, save_colour_detector
from tests.helpers.video import write_video

# The detector takes both for animals, and green for a person.
INDIVIDUALS = {"Jeje": (250, 0, 0), "Fana": (180, 0, 110)}
GREEN = (0, 250, 0)
IDENTIFIER_OVERRIDES = (
    *("model=visual", "data.label_column=individual", "model.visual.backbone=test_resnet"),
    *(
        "model.visual.pretrained=false",
        "model.visual.size=32",
        "model.backbone_lr=0.01",
        "trainer.precision=fp32",
    ),
    *("trainer.max_epochs=1", "data.steps_per_epoch=40", "data.batch_size=4"),
    *("split.shares=[0.5,0.25,0.25]",),
)

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture(scope="module")
def survey(tmp_path_factory):
    """The overrides of `predict` for mute videos, in which one animal walks and a person may stand."""
    directory = tmp_path_factory.mktemp("survey")
    drive = directory / "drive"
    drive.mkdir()
    for index in range(8):
        name = list(INDIVIDUALS)[index % 2]
        people = [(96, GREEN)] if index == 0 else []
        frames = [draw_squares([(6 * index + frame // 5, INDIVIDUALS[name]), *people]) for frame in range(50)]
        write_video(drive / f"{name}-{index}.mp4", frames)
    write_video(drive / "empty.mp4", [draw_squares([])] * 25)
    Image.fromarray(draw_squares([(40, INDIVIDUALS["Jeje"])])).save(drive / "photo.png")
    return {"detector": save_colour_detector(directory / "md.onnx"), "input": drive}


@pytest.fixture(scope="module")
def prediction(survey, tmp_path_factory):
    return chimpbench.predict(survey, out=tmp_path_factory.mktemp("found")).out


def read_table(path):
    table = pd.read_csv(path, dtype=str, keep_default_na=False)
    return table.assign(name=table["file"].str.rpartition("/")[2])


def test_pretrained_detector_gives_tracks_and_counts(prediction):
    counts = read_table(prediction / "recording_counts.csv").set_index("name")
    columns = ["has_animal", "max_animals", "max_count/person"]
    assert counts.loc["Jeje-0.mp4", columns].tolist() == ["true", "1", "1"]
    assert counts.loc["photo.png", columns].tolist() == ["true", "1", "0"]
    assert counts.loc["empty.mp4", columns].tolist() == ["false", "0", "0"]
    study = Study.load(prediction)
    assert len(study.tracks) == 9
    assert all((prediction / name).is_file() for name in study.tracks["thumbnails"])
    boxes = study.boxes[study.boxes["file"].str.endswith("Jeje-2.mp4")]
    assert len(boxes) == 11
    np.testing.assert_allclose(boxes["x1"], 12 + boxes["frame"].astype(int) // 5, atol=2)


def test_animal_is_evaluated_against_any_species(survey, prediction, tmp_path):
    file = survey["input"] / "photo.png"
    study = write_tables(
        tmp_path / "study",
        recordings=f"file\n{file}",
        boxes=f"file,label,x1,y1,x2,y2\n{file},gorilla,40,16,72,48",
    )
    result = chimpbench.evaluate({"data.root": study}, predictions=prediction, out=tmp_path / "evaluation")
    assert result.metrics["test/ap50/animal"] == 1


def test_pretrained_boxes_train_a_detector(prediction, tmp_path):
    overrides = {
        "data.root": prediction,
        "data.classes": "animal",
        "data.steps_per_epoch": 1,
        "trainer.max_epochs": 1,
    }
    run = chimpbench.train(*TINY_YOLO_OVERRIDES, overrides, "split.test=[]", out=tmp_path)
    assert chimpbench.load_model(run.out).class_names == ["animal"]


def test_mute_videos_give_proposals_with_and_without_a_model(survey, prediction, tmp_path, monkeypatch):
    monkeypatch.setattr("chimpbench.tasks.proposals.CLIP_WIDTH", 128)
    sources = {"ranked": {"input": prediction}, "detected": survey, "sampled": {"input": survey["input"]}}
    for name, overrides in sources.items():
        study = Study.load(chimpbench.propose(overrides, count=9, length=2, out=tmp_path / name).out)
        assert len(study.events) == study.events["file"].nunique() == (9 if name == "sampled" else 8)
        assert probe_media(study.root / study.events["clip"].iloc[0]).has_video


@pytest.mark.slow
def test_named_tracks_train_an_identifier_for_the_others(survey, tmp_path):
    overrides = survey | {"out": tmp_path / "found"}
    path = chimpbench.predict(overrides).out / "tracks.csv"
    tracks = read_table(path)
    is_named = tracks["name"].ne("Jeje-0.mp4")
    tracks.loc[is_named, "individual"] = tracks["name"].str[:4]
    tracks.drop(columns="name").to_csv(path, index=False)
    run = chimpbench.train(*IDENTIFIER_OVERRIDES, {"data.root": path.parent}, out=tmp_path / "run")
    assert run.metrics["test/ap"] == 1

    for _ in range(2):
        chimpbench.predict(overrides, identifier=run.out)
        identified = read_table(path)
        assert identified["individual"].tolist() == tracks["individual"].tolist()
        animals = identified[identified["predicted_individual"].ne("")]
        assert len(animals) == 8
        is_accepted = animals["predicted_individual"].ne("unknown")
        assert is_accepted.any()
        assert animals["predicted_individual"][is_accepted].eq(animals["name"].str[:4][is_accepted]).all()
        assert animals.groupby("similar_group")["name"].agg(lambda names: set(names.str[:4])).tolist() == [
            {"Fana"},
            {"Jeje"},
        ]
    assert not list(path.parent.glob("earlier-tracks-*"))

    for _ in range(2):
        alone = chimpbench.predict(identifier=run.out, input=path.parent, out=tmp_path / "alone").out
        assert read_table(alone / "tracks.csv")["similar_group"].equals(identified["similar_group"])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"detector": None}, "needs checkpoint=... or detector="),
        ({"detector": "absent.onnx"}, "no such model file"),
        ({"pretrained.size": 128}, "takes only 64 pixels"),
        ({"gate": "audio"}, "applies only with a checkpoint"),
    ],
)
def test_invalid_survey_is_rejected(survey, tmp_path, overrides, message):
    with pytest.raises(InputError, match=message):
        chimpbench.predict(survey | overrides, out=tmp_path / "found")
    assert not (tmp_path / "found").exists()
