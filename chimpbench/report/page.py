"""Rendering `report.html`, a single file that opens offline."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import pandas as pd

from chimpbench.metrics.base import ERROR_EXAMPLES_PER_KIND, FALSE_NEGATIVE
from chimpbench.report import figures, glossary, label_efficiency, tables
from chimpbench.report.caveats import VALIDATION_CAVEAT
from chimpbench.report.comparison import Comparison
from chimpbench.report.config_diff import ConfigValues, get_short_path_names
from chimpbench.report.figure_rendering import RenderedFigure, render_figure
from chimpbench.report.runs import Run
from chimpbench.report.table_rendering import ReportTable
from chimpbench.report.templates import render_template
from chimpbench.report.untested_runs import get_validation_definitions

# By the stem of the figure's files.
PLOT_FUNCTIONS = {
    "heat-map": figures.plot_heat_map,
    "precision-recall": figures.plot_precision_recall,
    "learning-curves": figures.plot_learning_curves,
    "confusion": figures.plot_confusion_matrix,
    "cost": figures.plot_cost,
}
MAX_VARIANTS_WITH_ERROR_EXAMPLES = 3


@dataclass(frozen=True)
class Section:
    """What the report shows of one comparison.

    Attributes:
        tables: By the stem of their files. Those with no rows are omitted.
        figures: By the stem of their files.
        error_examples: By variant: rows of its runs' `mistakes.csv`, each with its `image` as JPEG.
    """

    comparison: Comparison
    tables: dict[str, ReportTable]
    figures: dict[str, RenderedFigure]
    error_examples: dict[str, list[dict[str, Any]]]

    @cached_property
    def caveats(self) -> list[str]:
        return tables.list_caveats(self.comparison)

    @property
    def summary_terms(self) -> dict[str, str]:
        comparison = self.comparison
        metrics = [comparison.metric, *comparison.other_metrics]
        return glossary.get_summary_definitions(metrics, comparison.all_runs, comparison.has_intervals)

    @property
    def threshold_terms(self) -> dict[str, str]:
        return glossary.get_threshold_definitions(self.comparison.level, self.tables["thresholds"])

    @classmethod
    def from_comparison(
        cls,
        comparison: Comparison,
        config_differences: Mapping[Run, ConfigValues],
        breakdown_columns: Sequence[str],
        baseline: str | None,
        has_figures: bool,
    ) -> "Section":
        """Build the tables and the figure of label efficiency, and with `has_figures` all the rest."""
        overall_differences, detailed_differences = tables.build_difference_tables(comparison, baseline)
        amount_scores = label_efficiency.list_amount_scores(comparison, config_differences)
        all_tables = {
            "summary": tables.build_summary_table(comparison),
            "classes": tables.build_classes_table(comparison),
            "thresholds": tables.build_test_threshold_table(comparison),
            "label-efficiency": label_efficiency.build_label_efficiency_table(comparison, amount_scores),
            "differences": overall_differences,
            "differences-in-detail": detailed_differences,
        }
        if len(comparison.test_sets) > 1:
            all_tables["test-sets"] = tables.build_held_out_table(comparison)
        for index, column in enumerate(breakdown_columns, start=1):
            all_tables[f"breakdown-{index}"] = tables.build_breakdown_table(comparison, column)
        rendered_figures = {}
        error_examples = {}
        is_synthetic = comparison.example_run.is_synthetic
        plot_amounts = partial(label_efficiency.plot_label_efficiency, comparison, amount_scores)
        if figure := render_figure(plot_amounts, is_synthetic, has_png=True):
            rendered_figures["label-efficiency"] = figure
        if has_figures:
            for name, plot in PLOT_FUNCTIONS.items():
                if figure := render_figure(partial(plot, comparison), is_synthetic):
                    rendered_figures[name] = figure
            for variant in comparison.variants[:MAX_VARIANTS_WITH_ERROR_EXAMPLES]:
                if examples := _load_error_examples(comparison, variant):
                    error_examples[variant] = examples
        nonempty_tables = {name: table for name, table in all_tables.items() if table.rows}
        return cls(comparison, nonempty_tables, rendered_figures, error_examples)


def render_page(
    title: str,
    config_differences: Mapping[Run, Mapping[str, str]],
    sections: Sequence[Section],
    validation_tables: Mapping[str, ReportTable],
) -> str:
    """Return the HTML of the report. `validation_tables` are those of the runs without a test set."""
    values_by_key = {}
    for key in next(iter(config_differences.values())):
        values = dict.fromkeys(differences[key] for differences in config_differences.values())
        values_by_key[key] = [name for name in get_short_path_names(values).values() if name]
    return render_template(
        "page.html",
        title=title,
        runs=list(config_differences),
        values_by_key=values_by_key,
        sections=sections,
        validation_tables=validation_tables,
        validation_terms=get_validation_definitions(list(config_differences), validation_tables),
        validation_caveat=VALIDATION_CAVEAT,
    )


def _load_error_examples(comparison: Comparison, variant: str) -> list[dict[str, Any]]:
    """Return the most confident errors of the variant's first seed, over all test sets."""
    run_errors = []
    for run, *_ in comparison.runs[variant].values():
        text_columns = ("kind", "label", "file", "track", "picture")
        table = run.read_table("mistakes", text_columns, ("time", "score", "seconds"))
        run_errors.append(table.assign(directory=run.directory))
    errors = pd.concat(run_errors)
    errors["correctness"] = errors["score"].where(errors["kind"] == FALSE_NEGATIVE, 1 - errors["score"])
    top_errors = errors.sort_values(["kind", "correctness"]).groupby("kind").head(ERROR_EXAMPLES_PER_KIND)
    examples = []
    for row in top_errors.to_dict("records"):
        # Only the name is read from the table, so that a run from elsewhere cannot embed other files.
        image_path = row["directory"] / "mistakes" / Path(row["picture"]).name
        if image_path.is_file():
            examples.append(row | {"image": image_path.read_bytes()})
    return examples
