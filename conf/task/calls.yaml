_target_: chimpbench.tasks.CallDetectionTask
