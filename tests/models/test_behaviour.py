"""The behaviour modules' losses, transform stages and optimizer factories, without a trainer."""

from functools import partial

import pytest
import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits

from chimpbench.errors import InputError
from chimpbench.models import AudiovisualModule, BehaviourModule, PlateauSchedule
from chimpbench.models.optimization import build_optimizer, build_scheduler
from chimpbench.networks import AudioEncoder, BehaviourNetwork, VisualEncoder
from chimpbench.study.labels import NEGATIVE, POSITIVE, UNKNOWN

TINY_BACKBONE = {"backbone": "test_resnet", "pretrained": False}


class CallRecorder(nn.Module):
    """An identity transform that appends its name and its input to `calls`."""

    def __init__(self, name, calls):
        super().__init__()
        self.name = name
        self.calls = calls

    def forward(self, inputs):
        self.calls.append((self.name, inputs))
        return inputs


@pytest.fixture(scope="module")
def network():
    torch.manual_seed(0)
    encoders = {
        "audio": AudioEncoder(**TINY_BACKBONE, chunk_point_count=1),
        "visual": VisualEncoder(**TINY_BACKBONE, image_size=32, fps=4, chunk_point_count=1),
    }
    return BehaviourNetwork(encoders, ["a", "b"], chunk_point_count=1, hidden_sizes=[8]).eval()


@pytest.fixture
def batch():
    """Two chunks of 3 s with three points. The last two points of the second have no input."""
    torch.manual_seed(0)
    times = torch.tensor([[1.0, 1.5, 2.0], [1.5, 20.0, 30.0]])
    targets = [
        [[POSITIVE, NEGATIVE], [UNKNOWN, POSITIVE], [NEGATIVE, UNKNOWN]],
        [[NEGATIVE, POSITIVE], [POSITIVE, POSITIVE], [NEGATIVE, UNKNOWN]],
    ]
    return {
        "audio": 0.1 * torch.randn(2, 48_000),
        "audio_points": times * 16_000,
        "visual": torch.randint(256, (2, 12, 32, 32, 3), dtype=torch.uint8),
        "visual_present": torch.ones(2, 12, dtype=torch.bool),
        "visual_points": times * 4,
        "targets": torch.tensor(targets, dtype=torch.int8),
    }


def compute_training_loss(module, batch):
    module.log = lambda *arguments, **keywords: None  # it needs a trainer
    return module.training_step(batch, 0)


def compute_expected_loss(network, batch, modalities):
    """Return the mean binary cross-entropy of the six targets that are labelled and have input."""
    embeddings = network.embed_batch(batch)
    logits, _ = network.classify_embeddings({modality: embeddings[modality] for modality in modalities})
    valid_logits = logits[[0, 0, 0, 0, 1, 1], [0, 0, 1, 2, 0, 0], [0, 1, 1, 0, 0, 1]]
    return binary_cross_entropy_with_logits(valid_logits, torch.tensor([1.0, 0, 1, 0, 0, 1]))


def test_loss_excludes_unknown_targets_and_points_without_input(network, batch):
    loss = compute_training_loss(BehaviourModule(network, transforms={}), batch)
    torch.testing.assert_close(loss, compute_expected_loss(network, batch, ["audio", "visual"]))


def test_batch_without_labelled_targets_has_zero_loss(network, batch):
    batch["targets"].fill_(UNKNOWN)
    assert compute_training_loss(AudiovisualModule(network), batch) == 0


@pytest.mark.parametrize("modality_dropout", [0.0, 0.4, 1.0])
def test_modality_dropout_weights_unimodal_losses(network, batch, modality_dropout):
    losses = [
        compute_expected_loss(network, batch, modalities)
        for modalities in (["audio", "visual"], ["audio"], ["visual"])
    ]
    assert abs(losses[0] - (losses[1] + losses[2]) / 2) > 1e-4
    expected = (1 - modality_dropout) * losses[0] + modality_dropout / 2 * (losses[1] + losses[2])
    module = AudiovisualModule(network, transforms={}, modality_dropout=modality_dropout)
    torch.testing.assert_close(compute_training_loss(module, batch), expected, atol=1e-6, rtol=0)


def test_subclass_adds_parameter_and_loss_term(network, batch):
    class PenalizedModule(BehaviourModule):
        def __init__(self, network, penalty=0.0, **kwargs):
            super().__init__(network, **kwargs)
            self.penalty = penalty

        def compute_loss(self, embeddings, targets, valid_mask):
            return super().compute_loss(embeddings, targets, valid_mask) + self.penalty

    loss = compute_training_loss(PenalizedModule(network, penalty=2.0, transforms={}), batch)
    torch.testing.assert_close(loss, compute_expected_loss(network, batch, ["audio", "visual"]) + 2)


def test_transform_stages_run_in_order_and_null_entries_are_skipped(network, batch):
    calls = []
    stages = ("spectrogram", "batch", "video", "waveform")
    transforms = {stage: {"removed": None, "recorder": CallRecorder(stage, calls)} for stage in stages}
    compute_training_loss(BehaviourModule(network, transforms=transforms), batch)
    inputs = dict(calls)
    assert list(inputs) == ["waveform", "video", "batch", "spectrogram"]
    assert inputs["video"].dtype == torch.float32
    assert inputs["batch"]["targets"].dtype == torch.float32
    assert torch.equal(inputs["batch"]["valid_mask"], batch["targets"] != UNKNOWN)
    assert inputs["spectrogram"].shape == (2, 1, 64, 300)


def test_video_stage_skips_cached_features(network, batch):
    calls = []
    module = BehaviourModule(network, transforms={"video": {"recorder": CallRecorder("video", calls)}})
    module.augment_batch(batch | {"visual": torch.zeros(2, 12, 5)})
    assert not calls


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"monitor": "val/ap50"}, "use one of val/score, val/ap"),
        ({"transforms": {"features": {"identity": nn.Identity()}}}, "no such stage"),
        ({"optimizer": partial(torch.optim.SGD, lr=0)}, r"model\.optimizer\.lr=0: use a number"),
        ({"optimizer": partial(torch.optim.SGD, momentum=9)}, "momentum=9: use a number from 0 to 1"),
        ({"lr_scheduler": lambda optimizer: None}, "LRScheduler"),
    ],
)
def test_invalid_component_is_rejected_without_data(network, arguments, message):
    with pytest.raises(InputError, match=message):
        BehaviourModule(network, **arguments).validate_components()


@pytest.mark.parametrize(
    ("factory", "expected"),
    [
        (torch.optim.AdamW, True),
        (partial(torch.optim.AdamW, foreach=True), False),
        (torch.optim.RMSprop, None),
    ],
)
def test_fused_is_passed_only_if_supported(factory, expected):
    optimizer = build_optimizer(factory, nn.Linear(1, 1).parameters(), fused=True)
    assert optimizer.defaults.get("fused") is expected


@pytest.mark.parametrize("mode", ["min", "max"])
@pytest.mark.parametrize("factory", [PlateauSchedule, torch.optim.lr_scheduler.ReduceLROnPlateau])
def test_plateau_scheduler_gets_monitor_mode(factory, mode):
    optimizer = torch.optim.SGD(nn.Linear(1, 1).parameters())
    assert build_scheduler(factory, optimizer, 10, mode).mode == mode
