"""Timing every command and every model, on a small input and on one ten times as large."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import chimpbench
from chimpbench.study.tables import Study
from experiments.speed.inputs import DETECTORS, SMALL_SECONDS, BenchmarkInputs
from experiments.speed.timing import measure_in_process, measure_subprocess, print_table

MODELS = ("audio", "visual", "audiovisual", "calls", *DETECTORS)
SCALES = (1, 10)

# The command and its overrides, by the job's name.
Jobs = dict[str, list[str]]


def build_jobs(inputs: BenchmarkInputs, scale: int, temporary_directory: Path) -> Jobs:
    """Return every job at `scale`, after creating its inputs."""
    video_study = inputs.get_video_study(scale)
    image_study = inputs.get_image_study(scale)
    test_videos = _save_last_year(video_study, temporary_directory / video_study.name)
    test_images = _save_last_year(image_study, temporary_directory / image_study.name)
    video_file = Study.load(test_videos).files[0]
    checkpoints = {model: f"checkpoint={inputs.get_run(model)}" for model in MODELS}
    detector = f"detector={inputs.get_run('yolo')}"
    predictions = chimpbench.predict(
        checkpoints["audio"], input=video_study, out=temporary_directory / f"predictions-{scale}"
    ).out
    export = chimpbench.export(input=video_study, format="boris", out=temporary_directory / f"boris-{scale}")
    sweep = chimpbench.sweep(
        f"seed=range({2 * scale})",
        "model=audio",
        "debug=quick",
        f"data.root={inputs.get_video_study(1)}",
        out=inputs.directory / f"sweep-{scale}",
    )

    jobs = {
        "check": ["check", f"data.root={video_study}"],
        "import": ["import", f"annotations={export.files[0].parent}", f"media={video_study}"],
        "export": ["export", f"input={video_study}", "format=coco"],
        "track": ["track", f"input={test_videos}"],
        "render": ["render", f"input={test_videos}"],
        "analyze": ["analyze", f"input={video_study}"],
        "compose": ["compose", f"data.root={image_study}", f"pictures={20 * scale}"],
        "evaluate": [
            "evaluate",
            f"data.root={video_study}",
            f"predictions={predictions}",
            "include_seen=true",
        ],
        "report": ["report", f"input={sweep.out}"],
    }
    schedule = ["trainer.max_epochs=1", f"data.steps_per_epoch={scale}"]
    for model in MODELS:
        jobs[f"train {model}"] = ["train", *inputs.get_training_overrides(model, scale), *schedule]
    detector_inputs = {"ssd": test_images, "mask_rcnn": test_images, "yolo": video_file}
    for model in MODELS:
        source = detector_inputs.get(model, test_videos)
        jobs[f"predict {model}"] = ["predict", checkpoints[model], f"input={source}"]
    return jobs | {
        "predict, whole pipeline": ["predict", checkpoints["audiovisual"], detector, f"input={video_file}"],
        "propose": [
            "propose",
            checkpoints["audio"],
            detector,
            f"input={video_file}",
            f"count={scale}",
            "length=2",
        ],
        "autolabel": ["autolabel", checkpoints["mask_rcnn"], f"input={test_images}"],
        "export onnx": [
            "export",
            f"input={inputs.get_run('audio')}",
            "format=onnx",
            f"seconds={SMALL_SECONDS * scale}",
        ],
    }


def measure_commands(inputs: BenchmarkInputs, name_filter: str) -> None:
    """Print a table of the jobs whose names contain `name_filter`."""
    header = ["Job", "Command line (s)", "x10", "Python (s)", "x10", "Peak (MiB)", "x10"]
    with tempfile.TemporaryDirectory() as directory:
        jobs_by_scale = [build_jobs(inputs, scale, Path(directory)) for scale in SCALES]
        print_table(header, _measure_jobs(jobs_by_scale, name_filter))


def _measure_jobs(jobs_by_scale: list[Jobs], name_filter: str) -> Iterator[list[object]]:
    for name in jobs_by_scale[0]:
        if name_filter not in name:
            continue
        measure_in_process(*jobs_by_scale[0][name])  # imports the command's modules
        usages = [measure_subprocess(*jobs[name]) for jobs in jobs_by_scale]
        call_seconds = [measure_in_process(*jobs[name]) for jobs in jobs_by_scale]
        process_seconds = [usage.seconds for usage in usages]
        peak_mib = [usage.peak_mib for usage in usages]
        yield [f"`{name}`", *process_seconds, *call_seconds, *peak_mib]


def _save_last_year(root: Path, output_directory: Path) -> Path:
    """Write the last year of the study at `root` to `output_directory`, and return that."""
    study = Study.load(root).resolve_paths()
    years = study.get_metadata("year")
    Study(output_directory, **study.select_files(years.index[years == years.max()]).get_tables()).save()
    return output_directory
