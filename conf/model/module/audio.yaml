_target_: chimpbench.models.AudioModule
loss: ${model.loss}
optimizer: ${model.optimizer}
lr_scheduler: ${model.lr_scheduler}
transforms: ${model.transforms}
evaluator: ${evaluator}
monitor: ${monitor}
collar_seconds: ${collar}
