"""`chimpbench agreement`."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from pydantic import Field

from chimpbench.analysis.agreement import Level, ObserverComparison
from chimpbench.config.composition import ConfigDir, load_config
from chimpbench.config.constraints import Names
from chimpbench.config.overrides import Override
from chimpbench.config.schemas import OutputConfig, StudyRoots
from chimpbench.console import log_warning, print_result, print_table
from chimpbench.errors import InputError, format_values
from chimpbench.report.table_rendering import ValueWithInterval
from chimpbench.runs.run_directory import RunDirectory
from chimpbench.study.csv_io import write_csv
from chimpbench.study.validation import validate_study

TABLE_FILE = "agreement.csv"


class AgreementConfig(OutputConfig):
    """The config of `agreement`."""

    roots: StudyRoots = Field(validation_alias="studies")
    class_names: Names = Field(validation_alias="classes")
    level: Level | None
    tolerance_seconds: float = Field(gt=0, le=3600, validation_alias="tolerance")


@dataclass(frozen=True)
class AgreementResult:
    """The result of `measure_agreement`. `table` is `agreement.csv`."""

    out: Path
    table: pd.DataFrame


def measure_agreement(
    *overrides: Override, config_dir: ConfigDir = None, **keywords: object
) -> AgreementResult:
    """Compute kappa and event F1 between two studies. See `chimpbench agreement --help`."""
    config = load_config("agreement", AgreementConfig, overrides, keywords, config_dir)
    if len(config.roots) != 2:
        raise InputError("studies: name two different studies, as in studies=[first,second].")
    reports = [validate_study(root, open_media=False, media_root=config.media_root) for root in config.roots]
    for report in reports:
        report.raise_for_errors()
    first, second = (report.study for report in reports)
    fingerprints = {
        "fingerprint.the first study": first.compute_fingerprint(),
        "fingerprint.the second study": second.compute_fingerprint(),
    }
    run_directory = RunDirectory.from_config(config, ["studies"], fingerprints, config.roots)
    run_directory.check_contents()

    comparison = ObserverComparison(first, second, config.level, config.tolerance_seconds)
    table = comparison.build_table(config.class_names)
    with run_directory.write_results() as staging_directory:
        write_csv(staging_directory / TABLE_FILE, table)
    rows = (
        [row[0], ValueWithInterval(*row[1:4]), ValueWithInterval(*row[4:7]), *row[7:]]
        for row in table.itertuples(index=False)
    )
    print_table(["label", "kappa", "event F1", "first", "second", "matched", "seconds", "recordings"], rows)
    if omitted_labels := sorted(set(config.class_names or comparison.classes) - set(table["label"])):
        log_warning(f"No time was reviewed in both studies for {format_values(omitted_labels)}.")
    print_result(f"The agreement at level={comparison.level} is in {run_directory.path / TABLE_FILE}")
    return AgreementResult(run_directory.path, table)
