_target_: chimpbench.tasks.RecordingTask
