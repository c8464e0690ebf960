"""Hydra configuration, installed as `chimpbench.conf`."""
