defaults:
  - /model/shared/images_training@_global_
  - _self_

name: images
