"""Loading what `detector=` names: a run, a Hugging Face model or an ONNX file."""

from chimpbench.checkpoints.io import LoadedCheckpoint, load_checkpoint
from chimpbench.checkpoints.paths import find_checkpoint
from chimpbench.config.constraints import to_absolute_path
from chimpbench.errors import InputError
from chimpbench.inference.model_names import is_hub_name, is_pretrained_detector
from chimpbench.inference.schemas import DetectorStageConfig
from chimpbench.networks import Detector
from chimpbench.networks.pretrained.detectors import OnnxDetector, PretrainedDetector, TransformersDetector

TASK_TARGET = "chimpbench.tasks.ObjectDetectionTask"


def load_detector_checkpoint(name: str, config: DetectorStageConfig) -> LoadedCheckpoint:
    """Return the detector `name`. Raises InputError if it is another kind of model."""
    if not is_pretrained_detector(name):
        checkpoint = load_checkpoint(find_checkpoint(name), config.trusted_modules)
        if not isinstance(checkpoint.network, Detector):
            raise InputError(
                f"detector= takes a run of a detector, such as model=yolo, not {checkpoint.model_name}."
            )
        return checkpoint
    path = to_absolute_path(name)
    options = config.pretrained
    network: PretrainedDetector
    if path.is_file():
        network = OnnxDetector(path, options.classes, options.person_share, options.image_size)
    else:
        source = name if is_hub_name(name) else str(path)
        network = TransformersDetector(source, options.classes, options.person_share, options.image_size)
    thresholds = {network.level: dict.fromkeys(network.class_names, network.default_threshold)}
    return LoadedCheckpoint(network.eval(), path.name, TASK_TARGET, thresholds, {}, frozenset())
