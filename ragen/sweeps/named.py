"""Makes a sweep of an ablation, and picks the jobs that a user has named."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from ragen.errors import ConfigError, suggest
from ragen.settings.schema import Config
from ragen.sweeps.ablation import Ablation, ablation_of, read_ablation
from ragen.sweeps.job import Work
from ragen.sweeps.sweep import Sweep
from ragen.sweeps.text import printable


def sweep_of(source: str | Path | Mapping[str, Any], overrides: Sequence[str], train: Work) -> Sweep:
    """`source` is an ablation's file, or what that would hold."""
    if isinstance(source, Mapping):
        ablation, home = ablation_of(source, "The ablation"), Path()
    else:
        ablation, home = read_ablation(Path(source).expanduser()), Path(source).expanduser().parent
    jobs = ablation.configs(home, overrides)
    usable = [job for job in jobs.values() if isinstance(job, Config)]
    if not usable:
        raise ConfigError("\n".join(dict.fromkeys(map(str, jobs.values()))))
    folder = Path(usable[0].trainer.local_log_dir).expanduser() / ablation.name
    return Sweep(folder, jobs, train, heading=_heading(ablation), metrics=ablation.metrics)


def select(jobs: Collection[str], wanted: Sequence[str]) -> set[str]:
    """The jobs that `wanted` names, as `grpo`, `seed-1` or `grpo/seed-1`."""
    names = {job: {job, *job.split("/")} for job in jobs}
    for name in wanted:
        if name not in (known := set().union(*names.values())):
            raise ConfigError(f"The ablation has no run '{name}'. {suggest(name, known)}")
    return {job for job, own in names.items() if own.intersection(wanted)}


def _heading(ablation: Ablation) -> str:
    said = {"Hypothesis": ablation.hypothesis} | {f"  {name}": run.description for name, run in ablation.runs.items()}
    lines = [line for subject, text in said.items() if text for line in f"{subject}: {text.strip()}".splitlines()]
    return "".join(f"{printable(line)}\n" for line in lines) + "\n" * bool(lines)
