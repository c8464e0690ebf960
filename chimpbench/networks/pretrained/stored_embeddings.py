"""Embeddings from files, in place of a backbone."""

from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from chimpbench.config.constraints import Text, to_absolute_path, validate_arguments
from chimpbench.errors import InputError
from chimpbench.networks.backbones import ArchitectureConfig, make_offline_arguments
from chimpbench.networks.base import Configurable
from chimpbench.study.embedding_files import EmbeddingFiles


class StoredEmbeddings(Configurable):
    """The `EmbeddingFiles` that an encoder reads. A checkpoint stores only the size of an embedding.

    Args:
        backbone: The directory of the files.
        architecture_config: From a checkpoint. `open_directory` must then be called.
    """

    @validate_arguments
    def __init__(self, backbone: Text, architecture_config: ArchitectureConfig | None = None) -> None:
        super().__init__()
        self._files: EmbeddingFiles | None = None
        if architecture_config is None:
            self._files = EmbeddingFiles(to_absolute_path(backbone))
            architecture_config = {"feature_dim": self._files.count_features()}
        self.feature_dim: int = architecture_config["feature_dim"]

    def get_constructor_arguments(self) -> dict[str, Any]:
        return make_offline_arguments(super().get_constructor_arguments(), {"feature_dim": self.feature_dim})

    def open_directory(self, directory: Path) -> None:
        """Read the files in `directory` from now on."""
        self._files = EmbeddingFiles(directory)

    def get_files(self) -> EmbeddingFiles:
        """Return the files. Raises InputError if no directory has been given."""
        if self._files is None:
            raise InputError("This model takes stored embeddings. Give their directory as embeddings=DIR.")
        return self._files

    def read_embeddings(
        self, path: Path, track: str, times: np.ndarray, duration_seconds: float
    ) -> np.ndarray:
        """Return float32 [times, feature_dim] for `track` of the recording `path`. Raises MediaError."""
        return self.get_files().read_embeddings(path, track, times, duration_seconds, self.feature_dim)


def find_stored_embeddings(network: nn.Module) -> dict[str, StoredEmbeddings]:
    """Return the `StoredEmbeddings` in `network`, by name."""
    return {name: module for name, module in network.named_modules() if isinstance(module, StoredEmbeddings)}


def open_stored_embeddings(network: nn.Module, directory: Path | None) -> None:
    """Give `directory` to the encoder of `network` that takes stored embeddings. Raises InputError.

    If both encoders do, they get its subdirectories `audio` and `visual`.
    """
    modules = find_stored_embeddings(network)
    if directory is not None and not modules:
        raise InputError("embeddings= applies only to a model that was trained on stored embeddings.")
    for name, module in modules.items():
        if directory is not None:
            module.open_directory(directory / name.partition(".")[0] if len(modules) > 1 else directory)
        module.get_files()
