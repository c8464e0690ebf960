"""Writing the report of a directory of runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from chimpbench.console import print_result, print_table
from chimpbench.errors import InputError, format_values
from chimpbench.files import read_json, write_json, write_text
from chimpbench.report.caveats import VALIDATION_CAVEAT
from chimpbench.report.comparison import compare_runs
from chimpbench.report.config_diff import diff_run_configs, get_variant_names
from chimpbench.report.runs import find_runs
from chimpbench.report.table_rendering import ReportTable
from chimpbench.report.tables import build_results_table
from chimpbench.report.untested_runs import build_validation_tables
from chimpbench.study.csv_io import write_csv

if TYPE_CHECKING:
    from chimpbench.report.figure_rendering import RenderedFigure
    from chimpbench.report.page import Section

MAX_SECTIONS_WITH_FIGURES = 3
MAX_PRINTED_SECTIONS = 4
MAX_PRINTED_ROWS = 10
MAX_PRINTED_COLUMNS = 5


def write_report(
    directory: Path,
    metric: str | None = None,
    cluster_column: str = "file",
    breakdown_columns: Sequence[str] = (),
    baseline: str | None = None,
) -> pd.DataFrame:
    """Write `results.csv`, `report.html` and `report/`, print the main tables, and return the results.

    Args:
        directory: A run's directory, or one that holds runs.
        metric: The metric to compare; by default each evaluator's main one.
        cluster_column: The metadata column whose groups the intervals resample.
        breakdown_columns: The metadata columns for each of whose values the metric is reported.
        baseline: The variant to compare all the others with.
    """
    from chimpbench.report.page import Section, render_page  # Matplotlib is slow to import

    config_differences = diff_run_configs(find_runs(directory))
    variant_names = get_variant_names(config_differences)
    if baseline and baseline not in variant_names.values():
        raise InputError(
            f"baseline={baseline}: the variants are {format_values(dict.fromkeys(variant_names.values()))}."
        )
    sections = []
    for index, comparison in enumerate(compare_runs(variant_names, metric, cluster_column)):
        has_figures = comparison.is_main and index < MAX_SECTIONS_WITH_FIGURES
        sections.append(
            Section.from_comparison(comparison, config_differences, breakdown_columns, baseline, has_figures)
        )
    validation_tables = build_validation_tables(variant_names)
    results = build_results_table(config_differences)
    write_csv(directory / "results.csv", results)
    _save_report_files(directory / "report", sections, validation_tables)
    page = render_page(directory.name, config_differences, sections, validation_tables)
    write_text(directory / "report.html", page)
    for section in sections[:MAX_PRINTED_SECTIONS]:
        _print_section(section)
    if validation_table := validation_tables.get("validation"):
        print_result(VALIDATION_CAVEAT)
        _print_first_cells(validation_table)
    if unfinished_runs := [run.directory.name for run in config_differences if not run.metrics]:
        print_result(f"Failed or unfinished, and in no comparison: {format_values(unfinished_runs)}.")
    print_result(f"The report is {directory / 'report.html'}")
    return results


def _save_report_files(
    directory: Path, sections: Sequence[Section], validation_tables: Mapping[str, ReportTable]
) -> None:
    """Replace the tables and figures of the previous report in `directory`, and keep any other files."""
    from chimpbench.report.figure_rendering import save_files

    index_path = directory / ".written.json"
    elements: list[tuple[str, ReportTable | RenderedFigure]] = list(validation_tables.items())
    for section_number, section in enumerate(sections, start=1):
        prefix = "" if section_number == 1 else f"section-{section_number}-"
        elements += [(prefix + name, table) for name, table in section.tables.items()]
        elements += [(prefix + name, figure) for name, figure in section.figures.items()]
    files: dict[str, bytes | pd.DataFrame] = {}
    for stem, element in elements:
        files |= {f"{stem}.{suffix}": contents for suffix, contents in element.export_files().items()}
    previous_names = []
    with suppress(InputError, FileNotFoundError):  # the index only serves to remove stale files
        previous_names = read_json(index_path)
    for name in set(previous_names) - set(files):
        (directory / Path(name).name).unlink(missing_ok=True)
    write_json(index_path, list(files))
    save_files(directory, files)


def _print_first_cells(table: ReportTable) -> None:
    rows = [row[:MAX_PRINTED_COLUMNS] for row in table.rows[:MAX_PRINTED_ROWS]]
    print_table(table.header[:MAX_PRINTED_COLUMNS], rows)
    if omitted_count := len(table.rows) - len(rows):
        print_result(f"The report has {omitted_count} more rows.")


def _print_section(section: Section) -> None:
    summary = section.tables["summary"]
    print_result(summary.caption)
    _print_first_cells(summary)
    for caveat in section.caveats:
        print_result(caveat)
    if differences := section.tables.get("differences"):
        for variant, baseline, _, difference, significance in differences.rows[:MAX_PRINTED_ROWS]:
            print_result(f"{variant} minus {baseline}: {difference}, {significance}.")
    if section.comparison.is_main and (thresholds := section.tables.get("thresholds")):
        best_variant_table = thresholds.select_group(thresholds.rows[0][0])
        print_result(best_variant_table.caption)
        print_table(best_variant_table.header, best_variant_table.rows)
