"""`chimpbench demo`."""

from pydantic import Field

from chimpbench.config.composition import ConfigDir, load_config
from chimpbench.config.constraints import AbsolutePath, PositiveFloat, PositiveInt, Seed
from chimpbench.config.keys import is_under
from chimpbench.config.overrides import Override, to_hydra_overrides
from chimpbench.config.schemas import OutputConfig, Schema
from chimpbench.console import log_info
from chimpbench.runs.run_directory import RunDirectory
from chimpbench.sweeps.plan import SweepPlan, SweepResult
from chimpbench.synthetic.generate import generate_study

DEMO_KEYS = ("out", "study")


class SyntheticStudyConfig(Schema):
    """The `study` node: the arguments of `generate_study`."""

    seed: Seed
    recordings_per_year: PositiveInt
    seconds: PositiveFloat


class DemoConfig(OutputConfig):
    """The keys of `demo`. Any other override goes to `train -m`."""

    output_directory: AbsolutePath = Field(validation_alias="out")
    study: SyntheticStudyConfig


def demo(*overrides: Override, config_dir: ConfigDir = None, **keywords: object) -> SweepResult:
    """Generate a synthetic study, and compare the three modalities on it. See `chimpbench demo --help`."""
    all_overrides = to_hydra_overrides([*overrides, keywords], sweep=True)
    demo_overrides = [
        override for override in all_overrides if is_under(override.partition("=")[0], DEMO_KEYS)
    ]
    config = load_config("demo", DemoConfig, demo_overrides, {}, config_dir)
    study_directory = config.output_directory / "study"

    train_overrides: list[Override] = [{"data.root": study_directory}, "experiment=demo"]
    if not any(override.startswith("model=") for override in all_overrides):
        train_overrides.append("model=audio,visual,audiovisual")
    train_overrides += [override for override in all_overrides if override not in demo_overrides]
    plan = SweepPlan(train_overrides, config_dir)

    with RunDirectory.from_config(config, (), {}, study_directory).lock_directory():
        if not (study_directory / "recordings.csv").exists():
            log_info(f"Generating a synthetic study in {study_directory}.")
            generate_study(study_directory, **config.study.model_dump())
        plan.plan_runs(config.output_directory)
        return plan.execute_runs()
