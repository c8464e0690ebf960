"""Loading `checkpoint=[a,b]` as one checkpoint, with combined thresholds and training digests."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

from chimpbench.checkpoints.io import LoadedCheckpoint, load_checkpoint
from chimpbench.errors import InputError, format_values


@dataclass(frozen=True)
class EnsembleCheckpoint(LoadedCheckpoint):
    """Several checkpoints. `network` is that of the primary member, whose grid and decoder are used.

    Attributes:
        members: The primary member comes first, and has the combined thresholds.
    """

    members: tuple[LoadedCheckpoint, ...]


def load_checkpoints(paths: Sequence[Path], trusted_modules: Collection[str] = ()) -> LoadedCheckpoint:
    """Return the one checkpoint in `paths`, or the ensemble of several. Raises InputError."""
    members = [(path, load_checkpoint(path, trusted_modules)) for path in paths]
    if len(members) == 1:
        return members[0][1]
    members.sort(key=lambda member: _rank_member(member[1]))
    (primary_path, primary), *other_members = members
    for path, member in other_members:
        if difference := _describe_incompatibility(primary, member):
            raise InputError(
                f"checkpoint: {primary_path} and {path} cannot be an ensemble, since {difference}."
            )
    checkpoints = [member for _, member in members]
    thresholds = {level: _average_thresholds(checkpoints, level) for level in primary.thresholds}
    return EnsembleCheckpoint(
        primary.network,
        "+".join(member.model_name for member in checkpoints),
        primary.task_target,
        thresholds,
        validation={},
        training_digests=frozenset().union(*(member.training_digests for member in checkpoints)),
        members=(replace(primary, thresholds=thresholds), *checkpoints[1:]),
    )


def _rank_member(member: LoadedCheckpoint) -> tuple[bool, float]:
    """Models that take video rank first, since only they score tracks; then those with a finer stride."""
    network = member.network
    return "visual" not in network.modalities, getattr(network, "stride_seconds", 0.0)


def _describe_incompatibility(primary: LoadedCheckpoint, member: LoadedCheckpoint) -> str:
    """Return why the two cannot be averaged, or "" if they can."""
    levels = (primary.network.level, member.network.level)
    # An audio model's scores of the scene stand for every track in it.
    is_scene_audio = levels == ("track", "scene") and "visual" not in member.network.modalities
    if primary.task_target != member.task_target or (levels[0] != levels[1] and not is_scene_audio):
        return (
            f"one is model={primary.model_name} at level={levels[0]}, and the other is "
            f"model={member.model_name} at level={levels[1]}. Use runs of one task and level"
        )
    if unshared_classes := set(primary.network.class_names) ^ set(member.network.class_names):
        return (
            f"only one has the classes {format_values(sorted(unshared_classes))}. "
            "Train them with the same data.classes"
        )
    return ""


def _average_thresholds(members: Sequence[LoadedCheckpoint], level: str) -> dict[str, float]:
    """Return the mean thresholds at `level`. A member without that level gives those of its own level."""
    thresholds = [member.thresholds.get(level, member.thresholds[member.network.level]) for member in members]
    return {name: fmean(values[name] for values in thresholds) for name in thresholds[0]}
