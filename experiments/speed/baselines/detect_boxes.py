"""Detect in every frame of a video with Ultralytics: `detect_boxes.py FILE MODEL BATCH_SIZE DEVICE`.

MODEL is an architecture, such as `yolo26n.yaml`. If it is an ONNX file that does not exist yet, the
architecture of that name is exported to it instead.
"""

import contextlib
import json
import sys
import time
from pathlib import Path

import torch
from ultralytics import YOLO

if __name__ == "__main__":
    file, model_name, batch_size, device = sys.argv[1:]
    model_path = Path(model_name)
    if model_path.suffix == ".onnx" and not model_path.exists():
        with contextlib.chdir(model_path.parent):
            YOLO(f"{model_path.stem}.yaml").export(format="onnx", imgsz=(192, 320), batch=int(batch_size))
        sys.exit()
    model = YOLO(model_name, task="detect")
    thread_count = torch.get_num_threads()
    image_size = (192, 320) if model_path.suffix == ".onnx" else 320  # the same input, without padding
    options = {
        "imgsz": image_size,
        "batch": int(batch_size),
        "stream": True,
        "verbose": False,
        "device": device,
    }
    # By default Ultralytics leaves one core unused.
    model.add_callback("on_predict_start", lambda _: torch.set_num_threads(thread_count))
    start_time = time.perf_counter()
    frame_count = sum(1 for _ in model.predict(file, **options))
    print(json.dumps({"seconds": time.perf_counter() - start_time, "frames": frame_count}))
