_target_: chimpbench.tasks.ObjectDetectionTask
