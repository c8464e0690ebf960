defaults:
  - /model/shared/short_training@_global_
  - /model/shared/fine_tuned_training@_global_
  - _self_

name: fine_tuned
