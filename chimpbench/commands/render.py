"""`chimpbench render`."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import Field

from chimpbench.config.composition import ConfigDir, load_config
from chimpbench.config.constraints import AbsolutePath, Names
from chimpbench.config.overrides import Override
from chimpbench.config.schemas import OutputConfig
from chimpbench.console import log_warning, print_result, track_progress
from chimpbench.errors import MediaError
from chimpbench.files import translate_read_errors
from chimpbench.report.overlay_files import make_output_stems, render_recording, select_visual_files
from chimpbench.runs.run_directory import RunDirectory
from chimpbench.study.body_parts import map_parts_to_species
from chimpbench.study.media_locations import check_media_exists
from chimpbench.study.validation import validate_study

IDENTITY_EXCLUDED_KEYS = ("input", "files")


class RenderConfig(OutputConfig):
    """The config of `render`."""

    study_directory: AbsolutePath = Field(validation_alias="input")
    files: Names
    min_score: float
    parts: Names | None
    max_width: int = Field(ge=64, le=8192, validation_alias="width")


@dataclass(frozen=True)
class RenderResult:
    """The result of `render`.

    Attributes:
        files: The rendered video or image of each recording.
        failed: The error of each recording that could not be read.
    """

    out: Path
    files: dict[str, Path]
    failed: dict[str, str]


def render(*overrides: Override, config_dir: ConfigDir = None, **keywords: object) -> RenderResult:
    """Draw a study's boxes, tracks and events on its videos and images. See `chimpbench render --help`."""
    config = load_config("render", RenderConfig, overrides, keywords, config_dir)
    report = validate_study(config.study_directory, open_media=False, media_root=config.media_root)
    report.raise_for_errors()
    study = report.study
    files = select_visual_files(study, config.files)
    check_media_exists([study.path(file) for file in files])
    stems = make_output_stems(study.files)
    parts = map_parts_to_species(set(study.summarize_boxes()["label"]), config.parts)
    fingerprints = {"fingerprint.the study": study.compute_fingerprint()}
    run_directory = RunDirectory.from_config(config, IDENTITY_EXCLUDED_KEYS, fingerprints, study.root)

    rendered = {}
    failed = {}
    with run_directory.lock_directory():
        for file in track_progress(files, "Rendering"):
            stem = run_directory.path / stems[file]
            try:
                with translate_read_errors(study.path(file)):
                    rendered[file] = render_recording(
                        study, file, parts, config.max_width, config.min_score, stem
                    )
            except MediaError as error:
                log_warning(f"{file}: {error}")
                failed[file] = str(error)
        run_directory.update_record(status="finished")
    print_result(f"Rendered {len(rendered):,} of {len(files):,} recordings into {run_directory.path}")
    return RenderResult(run_directory.path, rendered, failed)
