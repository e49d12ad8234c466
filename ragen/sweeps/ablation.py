"""An ablation file: a hypothesis, and the named runs that test it, each with several seeds."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails

from ragen.errors import ConfigError, DataError, RagenError, suggest
from ragen.settings.loading import load_config
from ragen.settings.schema import Config
from ragen.settings.schema.kinds import Text
from ragen.sweeps.jobs import Work
from ragen.sweeps.overrides import as_overrides, key_of, last_of_each
from ragen.sweeps.sweep import SweepSpec
from ragen.sweeps.text import MAX_NAME_BYTES, printable

_SET_BY_SWEEP = {"trainer.seed": "List the seeds under seeds.", "trainer.experiment_name": "The names give it."}


def _checked_overrides(written: Any) -> list[str]:
    overrides = list(as_overrides(written)) if isinstance(written, Mapping) else written or []
    if not isinstance(overrides, list) or not all(isinstance(override, str) for override in overrides):
        raise ValueError("Write overrides as `key: value` lines, or as a list of `- key=value` lines.")
    for key in map(key_of, overrides):
        if key in _SET_BY_SWEEP:
            raise ValueError(f"A sweep sets {key} itself. {_SET_BY_SWEEP[key]}")
    return overrides


def _folder_name(name: Any) -> str:
    if isinstance(name, bool):
        raise ValueError("YAML reads on, off, yes and no as true and false. Put quotes around the name.")
    if name is None or not re.fullmatch(r"\w[\w.+-]*", str(name)):
        raise ValueError(f"The name {name!r} is to be a folder's. Use letters, digits, and any of _ . + -")
    if len(str(name).encode()) > MAX_NAME_BYTES:
        raise ValueError(f"The name is to be a folder's, so it may have {MAX_NAME_BYTES} bytes. Shorten it.")
    return str(name)


def _distinct(items: Any) -> Any:
    """Refuse repeats. Case is ignored, because some file systems ignore it."""
    if len({str(item).casefold() for item in items}) < len(items):
        raise ValueError(f"One of {', '.join(map(str, items))} comes twice. Give each once.")
    return items


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Overrides = Annotated[list[str], BeforeValidator(_checked_overrides)]
Name = Annotated[str, BeforeValidator(_folder_name)]


class _StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, defer_build=True)


class AblationRun(_StrictModel):
    """One variant in an ablation: the overrides that set it apart from the others."""

    description: Text | None = None
    base: Text | None = None
    """Replaces the ablation's `base` for this run."""
    overrides: Overrides = []


def _in_full(run: Any) -> Any:
    """A run may be written as its overrides alone."""
    return run if isinstance(run, Mapping) and run.keys() & AblationRun.model_fields.keys() else {"overrides": run}


class Ablation(_StrictModel):
    """A study, as its YAML file has it. Each of `runs` is trained once for each of `seeds`, as one job."""

    name: Name
    hypothesis: Text | None = None
    base: Text = "base"
    """A preset, or the path of a YAML file."""
    overrides: Overrides = []
    seeds: Annotated[list[int], Field(min_length=1), AfterValidator(_distinct)] = [0]
    metrics: Annotated[list[str], BeforeValidator(_listed)] = []
    runs: Annotated[
        dict[Name, Annotated[AblationRun, BeforeValidator(_in_full)]], Field(min_length=1), AfterValidator(_distinct)
    ]

    def configs(self, folder: Path, overrides: Sequence[str] = ()) -> dict[str, Config | RagenError]:
        """Each job's config or error, by a name such as `grpo/seed-1`. A base's path may start from `folder`.

        A seed's runs come together, so that a sweep which is cut short has something to compare.
        """
        try:
            typed = _checked_overrides(list(overrides))
        except ValueError as error:
            raise ConfigError(str(error)) from None
        jobs: dict[str, Config | RagenError] = {}
        for seed in self.seeds:
            for name, run in self.runs.items():
                job, base = f"{name}/seed-{seed}", run.base or self.base
                own = as_overrides({"trainer": {"seed": seed, "experiment_name": f"{self.name}/{job}"}})
                written = last_of_each([*self.overrides, *run.overrides, *typed, *own])
                try:
                    jobs[job] = load_config(str(folder / base) if (folder / base).is_file() else base, written)
                except RagenError as error:
                    jobs[job] = error
        return jobs


def read_ablation(file: Path) -> Ablation:
    """Read and check an ablation's file. Without a `name`, it takes the file's."""
    try:
        with file.open("rb") as stream:
            content = OmegaConf.to_container(OmegaConf.load(stream))
    except OSError as error:
        cause = error.strerror or "it holds no keys"
        raise DataError(f"Cannot read {file}: {cause}. Give an ablation's YAML file.") from None
    except (yaml.YAMLError, OmegaConfBaseException) as error:
        raise DataError(f"{file} is not valid YAML: {error}") from None
    if not isinstance(content, dict) or "runs" not in content:
        advice = "It needs `runs`, each a name with its overrides. To train with a config, use `ragen train`."
        raise ConfigError(f"{file} is not an ablation. {advice}")
    return ablation_of({"name": file.stem} | {str(key): value for key, value in content.items()}, str(file))


def ablation_of(content: Mapping[str, Any], source: str) -> Ablation:
    try:
        return Ablation.model_validate({key: value for key, value in content.items() if value is not None})
    except ValidationError as error:
        raise ConfigError("\n".join(f"{source}: {_describe(problem)}" for problem in error.errors())) from None


def _describe(problem: ErrorDetails) -> str:
    path = [str(part) for part in problem["loc"] if part != "[key]"]
    key, value = ".".join(path), problem["input"]
    match problem["type"]:
        case "extra_forbidden":
            known = (AblationRun if len(path) > 1 else Ablation).model_fields
            return f"Unknown key {key}. {suggest(path[-1], known)} A config's keys go under overrides."
        case "missing":
            return f"{key} is missing."
        case "value_error":
            return f"in {key}: {problem['ctx']['error']}"
        case "list_type":
            return f"{key} is {value!r}, but it should be a list, in square brackets."
        case "dict_type":
            return f"{key} should have a line `NAME: OVERRIDES` for each run, with no dash before it."
        case "too_short":
            return f"{key} is empty. Give at least one."
    return f"{key} is {value!r}, but it {problem['msg'].partition(' ')[2]}."


def sweep_of(source: str | Path | Mapping[str, Any], overrides: Sequence[str], train: Work) -> SweepSpec:
    """The sweep that runs an ablation. `source` is its file, or a mapping with the same content."""
    if isinstance(source, Mapping):
        ablation, home = ablation_of(source, "The ablation"), Path()
    else:
        ablation, home = read_ablation(Path(source).expanduser()), Path(source).expanduser().parent
    jobs = ablation.configs(home, overrides)
    usable = [job for job in jobs.values() if isinstance(job, Config)]
    if not usable:
        raise ConfigError("\n".join(dict.fromkeys(map(str, jobs.values()))))
    folder = Path(usable[0].trainer.local_log_dir).expanduser() / ablation.name
    return SweepSpec(folder, jobs, train, heading=_heading(ablation), metrics=ablation.metrics)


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
