"""Writes docs/api.md from the docstrings: `python scripts/api_docs.py`.

The page is plain Markdown, so that it reads the same on a git host as in the site.
"""

import re
from collections.abc import Iterator
from pathlib import Path

import griffe

ROOT = Path(__file__).parent.parent
PAGE = ROOT / "docs" / "api.md"
LONGEST_SIGNATURE = 100

INTRODUCTION = """\
# Python API

Each command of `ragen` that trains or evaluates is also a function. The classes further down are those that you
subclass or are handed when you write an environment, an algorithm or a parser.
[Concepts](concepts.md) defines the nouns, and [Running](running.md#from-python) has an example.

Programs [can rely on](../CONTRIBUTING.md#what-stays-the-same) the names on this page.
`python scripts/api_docs.py` writes it from the docstrings."""

# Each entry is a path under `ragen`, and for a class, the members to show. `()` marks a class that users construct.
# Nobody imports the class of a result, so the page does not show, and thereby promise, the module that holds it.
SECTIONS = {
    "Training and evaluating": ["train", "evaluate", "evaluate_checkpoints", "plan", "load_config", "export", "report"],
    "Sweeps and comparisons": ["sweep", "compare", "compare_evaluations"],
    "Leagues": ["league_table", "tournament"],
    "Data for other trainers": ["process", "serve"],
    "Results": [
        "trainer.agent_trainer.TrainResult run_dir checkpoint metrics best",
        "workers.plan.search.Plan fits peak_gb chosen remedies",
        "sweeps.sweep.SweepResult folder ran skipped failed comparison",
        "sweeps.comparison.RunComparison rows notes write_csv write_plot",
        "runtime.paired.PairedComparison rows notes",
    ],
    "Environments": [
        "env.make",
        "env.base.BaseEnv reset step render legend close",
        "env.base.BaseDiscreteActionEnv action_names legal_actions",
        "env.base.BaseLanguageBasedEnv",
        "env.multi_agent.BaseMultiAgentEnv reset active_seats render step standings legend fork",
        "env.multi_agent.SeatStep() reward done info",
    ],
    "Forms of an answer": ["env.forms.FreeText()", "env.forms.OneOf()", "env.forms.Lines()", "env.forms.Repeat()"],
    "Datasets": [
        "env.data.DatasetConfig source",
        "env.data.Column()",
        "env.data.TaskPool() pick",
        "env.data.once_per_process",
    ],
    "The sandbox": ["env.sandbox.run_python", "env.sandbox.Sandbox() run start", "env.sandbox.Limits()"],
    "Algorithms": [
        "algo.batch.Batch scores lengths rewards_by_turn states rewards",
        "algo.losses.Targets advantages returns turn old_logprobs sampler_logprobs ref_logprobs",
    ],
    "Episodes": [
        "rollout.Group",
        "rollout.Episode turns reward penalty score outcome metrics",
        "rollout.Turn observation text actions tool_calls reward penalty info",
        "llm_agent.parsers.Reading()",
    ],
    "API models": ["engine.api.engine.ApiEngine() generate metrics close"],
    "Errors": ["errors.RagenError", "errors.ConfigError"],
}


def render() -> str:
    package = griffe.load("ragen", search_paths=[ROOT], allow_inspection=False)
    parts = [INTRODUCTION]
    for title, entries in SECTIONS.items():
        parts.append(f"## {title}")
        for path, *members in map(str.split, entries):
            item = package[path.removesuffix("()")]
            parts.append(f"### `{item.name}`")
            if title != "Results":
                parts.append(f"```text\n{_signature(item, f'ragen.{path}')}\n```")
            parts += _description(item, members)
    return "\n\n".join(parts) + "\n"


def _description(item: griffe.Object, members: list[str]) -> Iterator[str]:
    yield _docstring(item)
    if members:
        rows = (f"| `{_usage(item[name])}` | {' '.join(_docstring(item[name]).split())} |" for name in members)
        yield "\n".join(["| Member | Meaning |", "|---|---|", *rows])


def _signature(item: griffe.Object, path: str) -> str:
    if item.is_class and not path.endswith("()"):
        bases = ", ".join(str(base) for base in item.bases if str(base) != "ABC")
        return f"class {path}({bases})" if bases else f"class {path}"
    path = path.removesuffix("()")
    parameters = list(_parameters(item))
    returns = f" -> {item.returns}" if item.is_function else ""
    one_line = f"{path}({', '.join(parameters)}){returns}"
    if len(one_line) <= LONGEST_SIGNATURE:
        return one_line
    return "\n".join([f"{path}(", *(f"    {parameter}," for parameter in parameters), f"){returns}"])


def _parameters(item: griffe.Object) -> Iterator[str]:
    if item.is_class and "__init__" not in item.members:  # a named tuple
        for field in item.attributes.values():
            if field.annotation and "property" not in field.labels:
                yield _declared(field.name, field.annotation, field.value)
    keywords_began = False
    for parameter in item.parameters:
        if parameter.kind is griffe.ParameterKind.keyword_only and not keywords_began:
            keywords_began = True
            yield "*"
        if parameter.kind is griffe.ParameterKind.var_keyword:
            yield f"**{parameter.name}: {parameter.annotation}"
        elif parameter.name != "self":
            yield _declared(parameter.name, parameter.annotation, parameter.default)


def _declared(name: str, annotation: object, default: object) -> str:
    return f"{name}: {annotation}" if default is None else f"{name}: {annotation} = {default}"


def _usage(member: griffe.Object) -> str:
    if not member.is_function:
        return member.name
    return f"{member.name}({', '.join(each.name for each in member.parameters if each.name != 'self')})"


def _docstring(item: griffe.Object) -> str:
    if item.docstring is None:
        raise ValueError(f"{item.path} is in the reference, so give it a docstring.")
    return re.sub(r"^>>> .*", r"```pycon\n\g<0>\n```", item.docstring.value, flags=re.DOTALL | re.MULTILINE)


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
