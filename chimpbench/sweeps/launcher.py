"""Sending a sweep's runs, or the shards of an archive, to one of Hydra's launchers."""

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from hydra import compose
from hydra._internal.callbacks import Callbacks
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from joblib import cpu_count, effective_n_jobs
from omegaconf import DictConfig, open_dict

from chimpbench.config.composed_config import ComposedConfig
from chimpbench.config.composition import initialize_hydra, translate_hydra_errors
from chimpbench.config.overrides import quote_value
from chimpbench.console import log_info, log_warning
from chimpbench.errors import InputError
from chimpbench.files import read_json, write_json

JOBS_DIRECTORY = "jobs"


@dataclass(frozen=True)
class Job:
    """Work for another process, as plain data. `commands/worker.py` executes it.

    Attributes:
        files: The recordings of a shard.
        shard_index: The shard's index among those of its command, which selects one of several GPUs.
    """

    name: str
    kind: Literal["run", "shard"]
    config: ComposedConfig
    files: Sequence[str] = ()
    shard_index: int = 0

    @classmethod
    def from_file(cls, path: Path) -> "Job":
        fields = read_json(path)
        return cls(**fields | {"config": ComposedConfig(**fields["config"])})


def check_launcher(config: ComposedConfig) -> None:
    """Raise InputError if `hydra.launcher` cannot work on this machine or with these devices."""
    launcher = config.launcher
    if launcher.get("tasks_per_node", 1) != 1 or launcher.get("nodes", 1) != 1:
        raise InputError(
            "Each job is one task on one node, which starts its own processes. For several GPUs in a job, "
            "use hydra.launcher.gpus_per_node=4 trainer=ddp."
        )
    if launcher["_target_"].endswith(".SlurmLauncher") and not shutil.which("sbatch"):
        raise InputError("This machine has no sbatch. Run this on a cluster, or use hydra/launcher=joblib.")
    if "n_jobs" not in launcher:
        return
    if type(launcher["n_jobs"]) is not int or launcher["n_jobs"] == 0:
        raise InputError("hydra.launcher.n_jobs: use a number of processes, or -1 for one on each core.")
    if config.flat_values.get("trainer.devices", 1) not in (1, [0]):
        raise InputError(
            "joblib's jobs would all compete for the same devices. Use trainer.devices=1, or omit the "
            "launcher to give each run all of them in turn, or use hydra/launcher=submitit_slurm."
        )


def get_max_concurrent_jobs(config: ComposedConfig) -> int:
    """Return the number of jobs that the launcher runs at a time."""
    launcher = config.launcher
    if "n_jobs" in launcher:
        return effective_n_jobs(launcher["n_jobs"])
    return launcher.get("array_parallelism") or max(1, cpu_count() // (launcher.get("cpus_per_task") or 1))


def launch_jobs(jobs: Sequence[Job], output_directory: Path) -> list[str | None]:
    """Run the jobs and wait for them. Return the error of each job that is known to have failed."""
    directory = output_directory / JOBS_DIRECTORY
    launcher_config = dict(jobs[0].config.launcher)
    batch_size = len(jobs)
    if launcher_config["_target_"].endswith(".LocalLauncher"):  # it has no queue, and would start every job
        batch_size = get_max_concurrent_jobs(jobs[0].config)
    if "submitit_folder" in launcher_config:
        launcher_config["submitit_folder"] = f"{directory}/submitit/%j"
    for job in jobs:
        write_json(directory / f"{job.name}.json", asdict(job))
    log_info(f"Launching {len(jobs)} jobs. Their logs are in {directory}")

    errors: list[str | None] = []
    with initialize_hydra("launch", None), translate_hydra_errors("train"):
        config = compose(
            "launch", [f"hydra.sweep.dir={quote_value(str(directory))}"], return_hydra_config=True
        )
        with open_dict(config):
            config.hydra.launcher = launcher_config
        launcher = Plugins.instance().instantiate_launcher(
            hydra_context=HydraContext(GlobalHydra.instance().config_loader(), Callbacks()),
            task_function=partial(_run_in_subprocess, directory, launcher_config.get("cpus_per_task")),
            config=config,
        )
        try:
            for start_index in range(0, len(jobs), batch_size):
                batch = [
                    [f"job={quote_value(job.name)}"] for job in jobs[start_index : start_index + batch_size]
                ]
                errors += [
                    result.return_value for result in launcher.launch(batch, initial_job_idx=start_index)
                ]
        except Exception as error:  # each launcher has its own, for a job that was cancelled or rejected
            log_warning(
                f"The launcher stopped: {error}\nJobs that are still queued continue. "
                "When they have ended, run the same command again to finish the rest."
            )
    return errors + [None] * (len(jobs) - len(errors))


def _run_in_subprocess(directory: Path, thread_count: int | None, config: DictConfig) -> str | None:
    """Run a job in its own process, since a launcher's worker that died would take other jobs with it."""
    log_path = directory / f"{config.job}.log"
    command = [
        sys.executable,
        "-P",
        "-m",
        "chimpbench.commands.worker",
        str(directory / f"{config.job}.json"),
    ]
    environment = dict(os.environ)
    if thread_count:
        environment["OMP_NUM_THREADS"] = str(min(thread_count, cpu_count()))
    with log_path.open("ab") as log_file:
        status = subprocess.run(command, stdout=log_file, stderr=log_file, env=environment).returncode
    log_info(f"{config.job} has {'failed' if status else 'finished'}.")
    if status < 0:
        return f"Job {config.job} was killed by signal {-status}, possibly out of memory. See {log_path}"
    return f"See {log_path}" if status else None
