"""`chimpbench propose`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from chimpbench.config.composition import ConfigDir, load_config
from chimpbench.config.overrides import Override
from chimpbench.console import log_warning, print_result
from chimpbench.errors import InputError, format_values
from chimpbench.files import get_file_signature, hash_json, read_json_object
from chimpbench.formats.proposals import UNCHECKED
from chimpbench.inference.input_discovery import (
    compute_model_fingerprints,
    find_recordings,
    load_checkpoint_for_input,
    require_input,
)
from chimpbench.inference.schemas import ProposeConfig
from chimpbench.runs.run_directory import RunDirectory
from chimpbench.study.tables import INFO_FILE

if TYPE_CHECKING:
    from chimpbench.checkpoints.io import LoadedCheckpoint


@dataclass(frozen=True)
class ProposalResult:
    """The result of `propose`.

    Attributes:
        out: The directory of a study of the source recordings, whose events are the proposals.
        failed: The error of each recording that could not be scored or cut into clips.
    """

    out: Path
    failed: dict[str, str]


def propose(*overrides: Override, config_dir: ConfigDir = None, **keywords: object) -> ProposalResult:
    """Cut the clips that are most worth labelling out of an archive. See `chimpbench propose --help`."""
    config = load_config("propose", ProposeConfig, overrides, keywords, config_dir)
    config.validate_tracker()
    if config.detector and config.format_name != "via":
        raise InputError("detector= has no effect with format=raven, which shows no video. Use format=via.")
    require_input(config.input_path)
    checkpoint = _load_ranking_model(config)
    study = find_recordings(config.input_path, checkpoint.modalities if checkpoint else (), config.media_root)

    model_files = config.find_model_files()
    fingerprints = compute_model_fingerprints(model_files) | config.list_hub_models()
    signatures = [get_file_signature(path) for path in map(study.path, study.files) if path.is_file()]
    fingerprints["fingerprint.the input"] = hash_json([study.compute_fingerprint(), signatures])
    excluded_keys = [*config.model_keys, "input", "device"]
    if not config.has_pretrained_detector:
        excluded_keys.append("pretrained")
    run_directory = RunDirectory.from_config(
        config, excluded_keys, fingerprints, config.input_path, model_files
    )

    from chimpbench.tasks.proposals import LABELS_DIRECTORY, write_proposals

    with run_directory.lock_directory():
        if run_directory.record["status"] != "finished":  # a rerun would overwrite users' labels
            failed = write_proposals(checkpoint, config, study, run_directory.path)
            run_directory.update_record(status="finished", failed=failed)
    if failed := run_directory.record["failed"]:
        log_warning(f"{len(failed):,} recordings failed, and have no proposals: {format_values(failed)}.")
    print_result(
        f"Label the clips with the files in {run_directory.path / LABELS_DIRECTORY}, and delete the "
        f"{UNCHECKED!r} mark of each row that you finish. "
        "Then give that directory to `import` as annotations=."
    )
    return ProposalResult(run_directory.path, failed)


def _load_ranking_model(config: ProposeConfig) -> "LoadedCheckpoint | None":
    """Return `checkpoint` or else `detector`, unless the input already has what ranks its windows."""
    if config.checkpoint:
        return load_checkpoint_for_input(config)
    if (
        not config.detector
        or {"prediction", "search"} & read_json_object(config.input_path / INFO_FILE).keys()
    ):
        return None
    from chimpbench.tasks.pretrained_detectors import load_detector_checkpoint

    return load_detector_checkpoint(config.detector, config)
