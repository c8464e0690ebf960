"""`chimpbench check`."""

import pandas as pd
from pydantic import Field

from chimpbench.config.composition import ConfigDir, load_config
from chimpbench.config.constraints import Names
from chimpbench.config.overrides import Override
from chimpbench.config.schemas import CacheConfig, CommandConfig, Schema, StudyRoots
from chimpbench.console import print_result, print_table
from chimpbench.errors import summarise_issues
from chimpbench.media.cache import Cache
from chimpbench.study import summary
from chimpbench.study.combination import combine_studies
from chimpbench.study.effort import compute_daily_effort, compute_site_effort
from chimpbench.study.leakage import StudyContents
from chimpbench.study.validation import ValidationReport, validate_study

MAX_EFFORT_ROWS = 40


class CheckDataConfig(Schema):
    """The `data` node of `check`."""

    roots: StudyRoots = Field(validation_alias="root")


class GroupingConfig(Schema):
    """The `split` node of `check`: the metadata columns to total by."""

    by: Names


class CheckConfig(CommandConfig):
    """The config of `check`."""

    data: CheckDataConfig
    split: GroupingConfig
    cache: CacheConfig
    list_all_issues: bool = Field(validation_alias="all")


def check(*overrides: Override, config_dir: ConfigDir = None, **keywords: object) -> ValidationReport:
    """Print and return a study's contents and validation issues. See `chimpbench check --help`."""
    config = load_config("check", CheckConfig, overrides, keywords, config_dir)
    cache = Cache.from_config(config.cache.directory)
    reports = [validate_study(root, media_root=config.media_root, cache=cache) for root in config.data.roots]
    report = combine_studies(reports)
    report.issues += StudyContents(report.study, report.media, cache).list_issues()
    _print_totals(report, config.split.by or summary.find_grouping_columns(report))
    _print_effort(report, config.list_all_issues)
    _print_issues(report, config.list_all_issues)
    return report


def _print_totals(report: ValidationReport, grouping_columns: list[str]) -> None:
    totals = summary.compute_recording_totals(report)
    print_result(
        f"{len(totals):,} recordings, {totals['hours'].sum():.3f} hours "
        f"({totals['reviewed hours'].sum():.3f} reviewed), "
        f"{totals['events'].sum():,} events, {totals['boxes'].sum():,} boxes"
    )
    _print_indexed_table("class", summary.compute_class_totals(report))
    box_counts = report.study.summarize_boxes().groupby("label")["count"].sum()
    _print_indexed_table("box label", box_counts.to_frame("boxes"))
    for column in grouping_columns:
        _print_indexed_table(column, totals.groupby(summary.get_groups(report, column)).sum())
        _print_indexed_table(f"events by {column}", summary.count_events_by_group(report, column))


def _print_effort(report: ValidationReport, list_all_days: bool) -> None:
    durations = {file: media_info.duration for file, media_info in report.media.items()}
    daily_effort = compute_daily_effort(report.study, durations)
    if daily_effort.empty:
        return
    _print_indexed_table("effort by site", compute_site_effort(daily_effort))
    if list_all_days or len(daily_effort) <= MAX_EFFORT_ROWS:
        _print_indexed_table("effort by day", daily_effort.reset_index("day"))
    else:
        print_result(f"all=true lists the effort of each of the {len(daily_effort):,} days by site.")
    if undated_count := len(durations) - daily_effort["recordings"].sum():
        print_result(f"{undated_count:,} recordings have no recorded_at, so they are not in the effort.")


def _print_indexed_table(index_title: str, table: pd.DataFrame) -> None:
    if len(table):
        print_table([index_title, *table.columns], table.itertuples())


def _print_issues(report: ValidationReport, list_all_issues: bool) -> None:
    if not report.issues:
        print_result("No problems.")
        return
    warnings = [issue for issue in report.issues if not issue.is_fatal]
    for severity, issues in (("warning", warnings), ("error", report.failed)):
        lines = map(str, issues) if list_all_issues else summarise_issues(issues)
        for line in lines:
            print_result(f"{severity}: {line}")
    print_result(f"{len(report.failed)} errors, {len(warnings)} warnings.")
