"""Creating ONNX Runtime sessions. This imports no torch."""

import os
from typing import Any


def create_session(model: bytes | str) -> Any:
    """Return a CPU session of one thread, with telemetry off, for a serialized graph or the path of one."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
