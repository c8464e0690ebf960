# The keys that are null are derived from the training data.
