"""Copy-paste synthesis of training images."""
