# @package _global_
# Maps model.optimizer.name and model.optimizer.schedule to classes. Any other class can be a _target_.
options:
  optimizer:
    adamw: torch.optim.AdamW
    adam: torch.optim.Adam
    sgd: torch.optim.SGD
  schedule:
    adaptive: chimpbench.models.AdaptiveSchedule
    cosine: chimpbench.models.CosineSchedule
    geometric: chimpbench.models.ExponentialSchedule
    constant: chimpbench.models.ConstantSchedule
    two_stage: chimpbench.models.TwoStageSchedule
    plateau: chimpbench.models.PlateauSchedule
model:
  optimizer:
    _target_: ${options.optimizer.${model.optimizer.name}}
    _partial_: true
    _optional_: [name, schedule, warmup, final_lr, momentum, weight_decay]
