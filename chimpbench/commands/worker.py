"""What a launcher runs: `python -m chimpbench.commands.worker FILE`, where the file holds a `Job`."""

import os
import sys
from pathlib import Path

from chimpbench.commands.embed import EmbedJob
from chimpbench.commands.predict import PredictJob
from chimpbench.errors import InputError
from chimpbench.inference.schemas import EmbedConfig, PredictConfig
from chimpbench.runtime.execution import SHARD_INDEX_VARIABLE
from chimpbench.sweeps.launcher import Job
from chimpbench.sweeps.runner import try_run_plan
from chimpbench.training.plan import plan_run


def execute_job(job: Job) -> bool:
    """Train a run or score a shard. Return False if the run failed."""
    if job.kind == "run":
        return try_run_plan(plan_run(job.config, {}))
    os.environ[SHARD_INDEX_VARIABLE] = str(job.shard_index)
    if job.config.command == "embed":
        EmbedJob(job.config.parse(EmbedConfig)).score_shard(job.files)
    else:
        PredictJob(job.config.parse(PredictConfig)).score_shard(job.files)
    return True


if __name__ == "__main__":
    try:
        sys.exit(0 if execute_job(Job.from_file(Path(sys.argv[1]))) else 1)
    except (InputError, OSError) as error:
        sys.exit(f"error: {error}")
