"""Terminal output. Rich's markup is off, so that users' labels and paths print literally."""

from collections.abc import Iterable, Iterator, Sequence
from threading import current_thread, main_thread
from time import monotonic
from typing import TypeVar

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, ProgressColumn, Task, TextColumn
from rich.table import Column, Table
from rich.text import Text

ItemT = TypeVar("ItemT")

SECONDS_BETWEEN_LOG_LINES = 15
LOG_FILE_WIDTH = 200

_stdout = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
_stderr = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


def print_result(text: str) -> None:
    """Print `text` to standard output."""
    _stdout.print(text)


def log_info(text: str) -> None:
    """Print a progress message to standard error."""
    _stderr.print(text)


def log_warning(text: str) -> None:
    """Print a warning to standard error."""
    _stderr.print(f"warning: {text}", style="yellow")


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table, with `format_cell` applied to each value."""
    table = Table(*(Column(name, overflow="fold") for name in header), box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*map(format_cell, row))
    log_console = Console(markup=False, highlight=False, emoji=False, width=LOG_FILE_WIDTH)
    (_stdout if _stdout.is_terminal else log_console).print(table)


def format_cell(value: object) -> str:
    """Format a float with three decimals, and None or NaN as a dash."""
    if value is None or value != value:
        return "-"
    return f"{value:.3f}" if isinstance(value, float) else str(value)


def track_progress(
    items: Iterable[ItemT],
    description: str,
    total: float | None = None,
    byte_counts: Sequence[int] | None = None,
) -> Iterator[ItemT]:
    """Yield `items` under a progress bar. In a log file or another thread, log a line periodically.

    Args:
        items: The units of work.
        description: Names the job.
        total: The number of items, if they are not a sequence.
        byte_counts: The size of each item, if the time that it takes follows that.
    """
    if total is None and isinstance(items, Sequence):
        total = len(items)
    meter = ProgressMeter(total, byte_counts)
    if _stderr.is_terminal and current_thread() is main_thread():
        columns = TextColumn("{task.description}", markup=False), BarColumn(), _MeterColumn(meter)
        with Progress(*columns, console=_stderr, transient=True) as progress:
            task_id = progress.add_task(description, total=total)
            for item in items:
                yield item
                meter.add_item()
                progress.update(task_id, completed=meter.count)
        return
    last_log_time = monotonic()
    for item in items:
        yield item
        meter.add_item()
        if monotonic() - last_log_time > SECONDS_BETWEEN_LOG_LINES:
            log_info(f"{description}: {meter.describe_progress()}")
            last_log_time = monotonic()


class ProgressMeter:
    """The mean throughput of a job since its start, and the time that the rest will take at that rate."""

    def __init__(self, total: float | None, byte_counts: Sequence[int] | None = None) -> None:
        self.count = 0
        self._total = total
        self._byte_counts = byte_counts or ()
        self._total_bytes = sum(self._byte_counts)
        self._completed_bytes = 0
        self._start_time = monotonic()
        self._elapsed_seconds = 0.0

    def add_item(self) -> None:
        """Count one more item as complete."""
        if self._byte_counts:
            self._completed_bytes += self._byte_counts[self.count]
        self.count += 1
        self._elapsed_seconds = monotonic() - self._start_time

    def describe_progress(self) -> str:
        """Return a text such as `120 of 900, 4.0/s, 3 min left`."""
        parts = [f"{self.count:,} of {self._total:,.0f}" if self._total else f"{self.count:,}"]
        if not self._elapsed_seconds:
            return parts[0]
        parts.append(_format_rate(self.count / self._elapsed_seconds))
        fraction = self.count / self._total if self._total else 0.0
        if self._completed_bytes:
            parts.append(f"{self._completed_bytes / self._elapsed_seconds / 1e6:,.1f} MB/s")
            fraction = self._completed_bytes / self._total_bytes
        if 0 < fraction < 1:
            parts.append(f"{format_duration(self._elapsed_seconds * (1 - fraction) / fraction)} left")
        return ", ".join(parts)


class _MeterColumn(ProgressColumn):
    def __init__(self, meter: ProgressMeter) -> None:
        super().__init__()
        self._meter = meter

    def render(self, task: Task) -> Text:
        return Text(self._meter.describe_progress())


def _format_rate(items_per_second: float) -> str:
    if items_per_second >= 1:
        return f"{items_per_second:,.1f}/s"
    if items_per_second >= 1 / 60:
        return f"{items_per_second * 60:.1f}/min"
    return f"{items_per_second * 3600:.1f}/h"


def format_duration(seconds: float) -> str:
    """Return an approximate duration, such as `40 s`, `12 min` or `3.5 h`."""
    if seconds < 100:
        return f"{seconds:.0f} s"
    if seconds < 6000:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"
