post:  # for a detector; by default as in training. model/shared/detector.yaml explains them.
  suppression: null
  nms_overlap: null
  sigma: null
  boost: null
  boost_below: null
  boost_overlap: null
  boost_measure: null
  boost_from: null
  max_boxes: null
