pretrained:  # for a detector= that is a Hugging Face name or an ONNX file
  size: null          # pixels along the longer side; by default as the weights require, else 320
  classes:            # each label's score is the sum of the probabilities of these classes of the model
    animal: [animal, bird, cat, dog, horse, sheep, cow, elephant, bear, zebra, giraffe, teddy bear]
    person: [person, human]
  person_share: 0.99  # for a model with no animal class: a box is a person only from this share of its score
