"""Modules and datamodules work with a user's `pl.Trainer`, with no config."""

import copy
from functools import partial
from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch
from torch.optim.lr_scheduler import OneCycleLR, ReduceLROnPlateau, StepLR

import chimpbench
from chimpbench.checkpoints.io import load_checkpoint
from chimpbench.data import BehaviourDataModule, CallDataModule, DetectionDataModule
from chimpbench.errors import InputError
from chimpbench.models import AudioModule, CallDetectionModule, ObjectDetectionModule, TwoStageSchedule
from chimpbench.networks import (
    AnchorHead,
    AudioEncoder,
    BehaviourNetwork,
    CallNetwork,
    Lstm,
    MaskRcnn,
    SpectrogramFrontEnd,
    Yolo,
)
from chimpbench.study.validated_study import ValidatedStudy
from chimpbench.transforms import FeatureMasking, Mixup
from tests.helpers.detection import write_blob_study

TINY_BACKBONE = {"backbone": "test_resnet", "pretrained": False}
SHORT_EPOCH = {"batch_size": 2, "steps_per_epoch": 2}
CLASS_NAMES = ["hoot", "knock"]
BOX_CLASS_NAMES = ["ape", "head"]


def build_audio_model(root, **module_arguments):
    study = ValidatedStudy(root)
    split = study.create_split()
    network = BehaviourNetwork({"audio": AudioEncoder(**TINY_BACKBONE)}, CLASS_NAMES, hidden_sizes=[8])
    return AudioModule(network, **module_arguments), BehaviourDataModule(study, split, network, **SHORT_EPOCH)


def build_call_model(root, **module_arguments):
    study = ValidatedStudy(root)
    split = study.create_split()
    network = CallNetwork(SpectrogramFrontEnd(16), partial(Lstm, hidden_size=8), call_labels=CLASS_NAMES)
    datamodule = CallDataModule(study, split, network, **SHORT_EPOCH)
    return CallDetectionModule(network, **module_arguments), datamodule


def build_detection_model(root, network_factory=Yolo, **module_arguments):
    study = ValidatedStudy(root)
    split = study.create_split()
    network = network_factory(BOX_CLASS_NAMES, image_size=64, **TINY_BACKBONE)
    datamodule = DetectionDataModule(study, split, network, **SHORT_EPOCH)
    return ObjectDetectionModule(network, **module_arguments), datamodule


def fit_module(module, datamodule, **trainer_arguments):
    defaults = {"max_epochs": 1, "accelerator": "cpu", "enable_checkpointing": False}
    trainer = pl.Trainer(logger=False, enable_progress_bar=False, **defaults | trainer_arguments)
    trainer.fit(module, datamodule=datamodule)
    return trainer


@pytest.mark.parametrize(
    ("build_model", "study_fixture", "model_name"),
    [
        (build_audio_model, "audio_study", "audio"),
        (build_call_model, "audio_study", "calls"),
        (build_detection_model, "detection_study", "yolo"),
    ],
)
def test_default_model_checkpoint_opens_in_predict(request, tmp_path, build_model, study_fixture, model_name):
    root = request.getfixturevalue(study_fixture)
    module, datamodule = build_model(root)
    trainer = fit_module(module, datamodule, enable_checkpointing=True, default_root_dir=tmp_path)
    assert 0 < trainer.callback_metrics["val/loss"] < 100
    path = trainer.checkpoint_callback.best_model_path
    checkpoint = load_checkpoint(Path(path))
    assert checkpoint.model_name == model_name
    assert checkpoint.thresholds == module.thresholds != {}
    torch.testing.assert_close(checkpoint.network.state_dict(), module.net.state_dict())
    for split_name, is_recorded in (("train", True), ("val", True), ("test", False)):
        digests = {datamodule.study.digests[file] for file in datamodule.split.list_files(split_name)}
        assert digests & checkpoint.training_digests == (digests if is_recorded else set())
    recording = root / datamodule.split.list_files("test")[0]
    assert not chimpbench.predict(checkpoint=path, input=recording, out=tmp_path / "predictions").failed


def test_fit_without_datamodule_is_rejected(audio_study):
    module, datamodule = build_audio_model(audio_study)
    datamodule.setup()
    trainer = pl.Trainer(logger=False, max_epochs=1, accelerator="cpu")
    with pytest.raises(InputError, match="datamodule=datamodule"):
        trainer.fit(module, datamodule.train_dataloader(), datamodule.val_dataloader())


@pytest.mark.parametrize(
    ("scheduler", "trainer_arguments", "expected_lr"),
    [
        (None, {}, 0.01),
        (partial(StepLR, step_size=1, gamma=0.5), {}, 0.0025),
        (partial(OneCycleLR, max_lr=0.1), {"max_epochs": None, "max_steps": 3}, None),
        # No score exceeds the previous one by this threshold, so only the first validation is an improvement.
        (partial(ReduceLROnPlateau, patience=0, threshold=9, threshold_mode="abs"), {"max_epochs": 2}, 0.001),
    ],
)
def test_torch_optimizers_and_schedulers_are_stepped(audio_study, scheduler, trainer_arguments, expected_lr):
    optimizer = partial(torch.optim.RMSprop, lr=0.01)
    model = build_audio_model(audio_study, optimizer=optimizer, lr_scheduler=scheduler)
    trainer = fit_module(*model, num_sanity_val_steps=0, **trainer_arguments)
    if expected_lr is None:
        assert trainer.lr_scheduler_configs[0].scheduler.total_steps == 3
    else:
        assert trainer.optimizers[0].param_groups[0]["lr"] == pytest.approx(expected_lr)


def test_call_module_derives_statistics_and_class_weights_and_applies_transforms(audio_study):
    transforms = {"batch": {"mixup": Mixup(probability=1)}, "features": {"masking": FeatureMasking()}}
    module, datamodule = build_call_model(audio_study, transforms=transforms)
    feature_means = []
    transforms["features"]["masking"].register_forward_pre_hook(
        lambda _, inputs: feature_means.append(float(inputs[0].mean()))
    )
    trainer = fit_module(module, datamodule)
    assert module.net.mean.abs().mean() > 1
    assert feature_means == pytest.approx([0, 0], abs=0.5)
    assert module.loss.class_weights[0] < 0.7 < module.loss.class_weights[1:].min()
    assert trainer.callback_metrics["train/loss"].isfinite()


def test_two_stage_schedule_freezes_backbone_in_first_half_and_anchors_are_fitted(detection_study):
    network_factory = partial(Yolo, head=AnchorHead)
    module, datamodule = build_detection_model(
        detection_study, network_factory, lr_scheduler=TwoStageSchedule
    )
    backbone_states = [copy.deepcopy(module.net.backbone.state_dict())]
    callback = pl.callbacks.LambdaCallback(
        on_train_epoch_end=lambda *_: backbone_states.append(copy.deepcopy(module.net.backbone.state_dict()))
    )
    assert module.net.anchor_count == 9
    fit_module(module, datamodule, max_epochs=2, callbacks=callback)
    initial, after_first_stage, final = backbone_states
    assert all(torch.equal(initial[key], after_first_stage[key]) for key in initial)
    assert not any(torch.equal(initial[key], final[key]) for key in initial if key.endswith("conv1.weight"))
    assert module.net.export_config()["anchors"] == datamodule.fit_anchors(9)


def test_validation_loss_of_mask_rcnn_leaves_random_state_unchanged(tmp_path):
    module, datamodule = build_detection_model(write_blob_study(tmp_path, True, (4, 4, 2)), MaskRcnn)
    trainer = pl.Trainer(logger=False, enable_progress_bar=False, accelerator="cpu")
    random_state = torch.get_rng_state()
    (metrics,) = trainer.validate(module, datamodule=datamodule, verbose=False)
    assert metrics["val/loss"] > 0
    assert torch.equal(torch.get_rng_state(), random_state)
