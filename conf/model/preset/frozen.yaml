defaults:
  - /model/shared/short_training@_global_
  - /model/shared/frozen_training@_global_
  - _self_

name: frozen
