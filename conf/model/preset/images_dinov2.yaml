defaults:
  - /model/shared/short_training@_global_
  - /model/shared/images_training@_global_
  - /model/shared/default_image_backbone@_global_
  - _self_

name: images
