"""Running the real command in a subprocess."""

import subprocess
import sys
import time
from collections.abc import Callable

TIMEOUT_SECONDS = 240


def kill_process_when(condition: Callable[[], object], *arguments: object) -> None:
    """Start `chimpbench`, and kill it without warning as soon as `condition()` is true."""
    command = [sys.executable, "-m", "chimpbench", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while process.poll() is None and not condition() and time.monotonic() < deadline:
            time.sleep(0.005)
        running = process.poll() is None
        process.kill()
    assert running, "it ended before it could be killed"
    assert condition()
