"""`chimpbench embed`."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from chimpbench.commands.archive_job import ArchiveJob, PredictionResult, report_prediction
from chimpbench.config.composition import ConfigDir, load_config
from chimpbench.config.overrides import Override
from chimpbench.console import print_result
from chimpbench.files import write_atomically
from chimpbench.inference.schemas import EmbedConfig
from chimpbench.retrieval.embedding_store import ENCODER_FILE
from chimpbench.retrieval.index import EmbeddingIndex
from chimpbench.study.tables import Study

if TYPE_CHECKING:
    from chimpbench.checkpoints.io import LoadedCheckpoint
    from chimpbench.inference.prediction_plan import PredictionPlan


class EmbedJob(ArchiveJob[EmbedConfig]):
    """Builds the encoder only for a new directory. Reruns and shards load the one that is saved there."""

    _unsaved_encoder = b""

    @cached_property
    def new_encoder(self) -> "LoadedCheckpoint":
        from chimpbench.tasks.embedding import build_encoder, serialize_encoder

        encoder = build_encoder(self.config)
        self._unsaved_encoder = serialize_encoder(encoder)  # before it is optimized for inference
        return encoder

    def list_input_kinds(self) -> Sequence[str]:
        return self.new_encoder.network.input_kinds

    def list_input_tables(self) -> Sequence[str]:
        return () if self.config.level == "scene" else ("boxes", "tracks")

    def build_plan(
        self, config: EmbedConfig, study: Study, directory: Path, is_shard: bool
    ) -> "PredictionPlan":
        from chimpbench.checkpoints.io import load_checkpoint
        from chimpbench.tasks.embedding import build_embedding_plan

        path = directory / ENCODER_FILE
        encoder = load_checkpoint(path, config.trusted_modules) if path.exists() else self.new_encoder
        return build_embedding_plan(encoder, config, study, is_shard)

    def prepare_directory(self, directory: Path) -> None:
        if not (directory / ENCODER_FILE).exists():
            with write_atomically(directory / ENCODER_FILE) as path:
                path.write_bytes(self._unsaved_encoder)
        self._unsaved_encoder = b""


def embed(*overrides: Override, config_dir: ConfigDir = None, **keywords: object) -> PredictionResult:
    """Store an embedding for each window, image or track. See `chimpbench embed --help`."""
    config = load_config("embed", EmbedConfig, overrides, keywords, config_dir)
    run_directory, summary = EmbedJob(config).run()
    directory = run_directory.path
    with run_directory.lock_directory():
        study = Study.load(directory, tables=())
        rows = study.recordings[study.recordings["scores"].ne("")]
        paths = {file: directory / name for file, name in zip(rows["file"], rows["scores"], strict=True)}
        embedding_dim = study.info["prediction"]["embedding_dim"]
        index = EmbeddingIndex.update(directory, paths, embedding_dim)
    result = report_prediction(directory, summary, "Embedded")
    print_result(
        f"It has {index.row_count:,} embeddings of {embedding_dim:,} values, for `search` and `propose`."
    )
    return result
