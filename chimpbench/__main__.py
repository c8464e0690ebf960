"""`python -m chimpbench`."""

from chimpbench.cli import run

if __name__ == "__main__":
    run()
