_target_: chimpbench.models.ObjectDetectionModule
optimizer: ${model.optimizer}
lr_scheduler: ${model.lr_scheduler}
transforms: ${model.transforms}
evaluator: ${evaluator}
monitor: ${monitor}
