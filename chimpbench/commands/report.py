"""`chimpbench report`."""

import pandas as pd
from pydantic import Field

from chimpbench.config.composition import ConfigDir, load_config
from chimpbench.config.constraints import AbsolutePath, Names
from chimpbench.config.overrides import Override
from chimpbench.config.schemas import CommandConfig, OptionalName
from chimpbench.report.writing import write_report


class ReportConfig(CommandConfig):
    """The config of `report`."""

    input_directory: AbsolutePath = Field(validation_alias="input")
    metric: OptionalName = None
    cluster_column: OptionalName = Field(None, validation_alias="resample")
    breakdown_columns: Names = Field([], validation_alias="by")
    baseline: OptionalName = None


def make_report(*overrides: Override, config_dir: ConfigDir = None, **keywords: object) -> pd.DataFrame:
    """Write the report of a run or a sweep, and return its results. See `chimpbench report --help`."""
    config = load_config("report", ReportConfig, overrides, keywords, config_dir)
    return write_report(
        config.input_directory,
        config.metric,
        config.cluster_column or "file",
        config.breakdown_columns,
        config.baseline,
    )
