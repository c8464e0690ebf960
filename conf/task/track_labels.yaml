_target_: chimpbench.tasks.TrackLabelTask
