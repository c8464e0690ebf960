"""Write the archives in `format1/`. It must run on commit 1f86410, the release that defines format 1.

    python generate_format1.py WORK_DIRECTORY ARCHIVE_DIRECTORY

All media is synthetic. Each large tensor is replaced by a repetition of its first values, so that the
archives compress to a few hundred kB. The expected scores are computed after that.
"""

import contextlib
import io
import json
import os
import shutil
import sys
import tarfile
from importlib import resources
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import torch
import yaml
from PIL import Image
from transformers import AutoBackbone, AutoConfig, AutoModel

import chimpbench
from chimpbench.cli import main
from chimpbench.study.tables import Study
from chimpbench.synthetic.generate import generate_study

PERIOD = 127
TRAINING = ["data.batch_size=2", "data.steps_per_epoch=4", "trainer.max_epochs=1", "trainer.precision=fp32"]
BEHAVIOUR = [
    "data.root=videos",
    *(f"model.{modality}.backbone=test_resnet" for modality in ("audio", "visual")),
    *(f"model.{modality}.pretrained=false" for modality in ("audio", "visual")),
    *["model.visual.size=32", "model.visual.fps=8", "model.audio.mels=32", "model.head.hidden=[]"],
    "model.window=1.5",
]
CALLS = ["data.root=videos", "model=calls", "model.sequence.width=8", "model.chunk=2"]
DETECTOR = ["data.root=images", "model.backbone=test_resnet", "model.pretrained=false", "model.size=96"]
YOLO = ["model=yolo", *DETECTOR, "model.neck.widths=[8,8,8]"]
FROZEN_BEIT = ["model.visual.backbone=beit", "model.visual.pretrained=true", "model.visual.frozen=true"]
CHECKPOINTS = {
    "audio": ["model=audio", *BEHAVIOUR, "model.head.hidden=[16]"],
    "visual": ["model=visual", *BEHAVIOUR, "model.visual.backbone=resnet18"],
    "visual_frozen": ["model=visual", *BEHAVIOUR, *FROZEN_BEIT],
    "audiovisual": ["model=audiovisual", *BEHAVIOUR],
    "calls": [*CALLS, "model.backbone=wav2vec2", "model.layer=1"],
    "calls_autoregressive": [*CALLS, "model/features=log_mel", "model/sequence=ar_bilstm"],
    "calls_transformer": [*CALLS, "model/features=spectrogram", "model/sequence=transformer"],
    "yolo": YOLO,
    "yolo_anchors": [*YOLO, "model.head=anchors"],
    "ssd": ["model=ssd", *DETECTOR],
    "mask_rcnn": ["model=mask_rcnn", *DETECTOR],
}
INTERRUPTED_RUNS = {name: CHECKPOINTS[name] for name in ("audiovisual", "calls_autoregressive", "yolo")}


def write_video_study(root):
    from chimpbench.media.mp4 import AUDIO_OPTIONS
    from chimpbench.synthetic.mp4 import VIDEO_OPTIONS

    VIDEO_OPTIONS.update(crf="42", preset="medium")
    AUDIO_OPTIONS.update(b="16000")
    study = generate_study(root, recordings_per_year=2, seconds=4)
    boxes = pd.read_csv(study.root / "boxes.csv")
    boxes[boxes["label"].eq("animal")].to_csv(root / "boxes.csv", index=False)


def write_image_study(root):
    root.mkdir()
    rng = np.random.default_rng(0)
    boxes = []
    for index in range(8):
        x, y, size = rng.integers([0, 0, 24], [60, 28, 36]).tolist()
        image = np.full((64, 96, 3), rng.integers(60, 120, 3), np.uint8)
        image[y : y + size, x : x + size] = (220, 40, 40)
        Image.fromarray(image).save(root / f"{index}.png")
        polygon = f"{x} {y} {x + size} {y} {x + size} {y + size} {x} {y + size}"
        boxes.append((f"{index}.png", "ape", x, y, x + size, y + size, polygon))
    table = pd.DataFrame(boxes, columns=["file", "label", "x1", "y1", "x2", "y2", "polygon"])
    recordings = table[["file"]].assign(split=["train"] * 4 + ["val"] * 2 + ["test"] * 2)
    Study(root, recordings, boxes=table).save()


def write_backbones():
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
    convolutions = {"conv_dim": [8] * 7, "num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2}
    torch.manual_seed(0)
    AutoModel.from_config(AutoConfig.for_model("wav2vec2", **sizes, **convolutions)).save_pretrained(
        "wav2vec2"
    )
    beit = AutoConfig.for_model("beit", image_size=32, patch_size=8, out_indices=[2], **sizes)
    AutoBackbone.from_config(beit).save_pretrained("beit")
    Path("beit/preprocessor_config.json").write_text(
        '{"image_mean": [0.5,0.5,0.5], "image_std": [0.5,0.5,0.5]}'
    )


def make_periodic(value):
    if isinstance(value, dict):
        for item in value.values():
            make_periodic(item)
    elif isinstance(value, list):
        for item in value:
            make_periodic(item)
    elif isinstance(value, torch.Tensor) and value.numel() > 2 * PERIOD:
        storage = value.as_strided([value.numel()], [1])
        storage.copy_(storage[torch.arange(len(storage)) % PERIOD])


def make_compressible(directory):
    for path in Path(directory).rglob("*.ckpt"):
        checkpoint = torch.load(path, weights_only=True)
        for name, tensor in checkpoint["state_dict"].items():
            if "front_end" not in name and not ("visual_frozen" in path.parts and "trunk.frames" in name):
                make_periodic(tensor)
        make_periodic(checkpoint.get("optimizer_states"))
        torch.save(checkpoint, path)


@torch.no_grad()
def prepare_layer(layer, _):
    """Calibrate batch norm on the periodic weights within a few steps, so that scores depend on the input."""
    if not layer.training:
        return
    if isinstance(layer, torch.nn.modules.batchnorm._BatchNorm):
        layer.momentum = 0.7
        layer.weight.data.clamp_(min=0.5)
    for parameter in layer.parameters(recurse=False):
        if parameter.requires_grad:
            make_periodic(parameter.data)


def write_checkpoints():
    for name, overrides in CHECKPOINTS.items():
        with torch.nn.modules.module.register_module_forward_pre_hook(prepare_layer):
            chimpbench.train(*overrides, *TRAINING, "model.optimizer.lr=1e-4", out=f"scratch/{name}")
        Path("checkpoints", name).mkdir(parents=True)
        shutil.copy(f"scratch/{name}/best.ckpt", f"checkpoints/{name}")
        make_compressible(f"checkpoints/{name}")
        study = "images" if "data.root=images" in overrides else "videos"
        chimpbench.predict(
            checkpoint=f"checkpoints/{name}", input=study, out=f"predictions/{name}", precision="fp32"
        )


def write_interrupted_runs():
    from chimpbench.models.callbacks import Progress

    start_epoch = Progress.on_train_epoch_start

    def interrupt_second_epoch(self, trainer, module):
        if trainer.current_epoch == 1:
            raise KeyboardInterrupt
        start_epoch(self, trainer, module)

    for name, overrides in INTERRUPTED_RUNS.items():
        overrides = [*overrides, *TRAINING, "trainer.max_epochs=2", "data.steps_per_epoch=2"]
        interruption = mock.patch.object(Progress, "on_train_epoch_start", interrupt_second_epoch)
        with interruption, contextlib.suppress(KeyboardInterrupt):
            chimpbench.train(*overrides, out=f"interrupted/{name}")
        make_compressible(f"interrupted/{name}")
        shutil.copytree(f"interrupted/{name}", f"scratch/resumed/{name}")
        chimpbench.train(*overrides, out=f"scratch/resumed/{name}")
        Path("resumed", name).mkdir(parents=True)
        shutil.copy(f"scratch/resumed/{name}/history.csv", f"resumed/{name}")
        Path("resumed", name, "overrides.json").write_text(json.dumps(overrides))


def write_sweep():
    overrides = [*CHECKPOINTS["calls_autoregressive"], *TRAINING, "model.feature_dropout=0.1,0.3"]
    chimpbench.sweep(*overrides, out="sweep")
    for name in ("report.html", "report"):
        shutil.move(f"sweep/{name}", f"scratch/{name}")
    make_compressible("sweep")
    Path("sweep-overrides.json").write_text(json.dumps(overrides))


def write_config_snapshots():
    from chimpbench.commands.plan import plan_run
    from chimpbench.commands.settings import load_settings

    snapshots = {}
    for group in ("model", "experiment"):
        for path in sorted(resources.files("chimpbench.conf").joinpath(group).glob("*.yaml")):
            choice = f"{group}={path.stem}"
            is_detector = any(word in path.stem for word in ("yolo", "ssd", "mask_rcnn", "lee"))
            overrides = [
                choice,
                "data.root=images" if is_detector else "data.root=videos",
                "data.classes=null",
            ]
            with contextlib.redirect_stdout(io.StringIO()) as output:
                main(["train", *overrides, "--cfg", "job"])
            run_directory = plan_run(load_settings("train", overrides, {}), {}).output
            snapshots[choice] = {
                "overrides": overrides,
                "config": yaml.safe_load(output.getvalue()),
                "identity": run_directory.identity,
                "default_directory": run_directory.folder.name,
            }
    Path("configs.json").write_text(json.dumps(snapshots))


def write_archive(path, names):
    def remove_owner(member):
        return member.replace(uid=0, gid=0, uname="", gname="", deep=False)

    with tarfile.open(path, "w:xz") as archive:
        for name in names:
            archive.add(name, filter=remove_owner)


if __name__ == "__main__":
    work_directory, archive_directory = (Path(argument).resolve() for argument in sys.argv[1:])
    work_directory.mkdir(parents=True)
    os.chdir(work_directory)
    os.environ["CHIMPBENCH_CACHE"] = str(work_directory / "scratch/cache")
    write_video_study(Path("videos"))
    write_image_study(Path("images"))
    write_backbones()
    write_config_snapshots()
    write_checkpoints()
    write_interrupted_runs()
    write_sweep()
    write_archive(archive_directory / "studies.tar.xz", ["videos", "images"])
    write_archive(archive_directory / "checkpoints.tar.xz", ["checkpoints"])
    write_archive(archive_directory / "predictions.tar.xz", ["predictions"])
    runs = ["interrupted", "resumed", "sweep", "sweep-overrides.json", "configs.json"]
    write_archive(archive_directory / "runs.tar.xz", runs)
