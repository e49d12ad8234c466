"""The manual's commands run, page by page. One that needs a GPU or a service only has its settings checked.

The tutorials bring their own files, and have test_tutorials.py.
"""

import ast
import importlib
import json
import re
import runpy
import shutil
import sys
from pathlib import Path

import pytest

from ragen import load_config
from tests.manual.commands import PAGES, SHORT, SMALL, blocks, commands, ragen
from tests.manual.tutorials import TUTORIALS
from tests.support import ROOT
from tests.vision_models import saved_vision_model

NEEDS_MORE = re.compile(r"n_gpus_per_node|vllm_server|rollout\.api|evaluate_api_llm|hf://|_7_lean|_openenv|\.sock")
CHAT = {"messages": [{"role": "user", "content": "P_G"}, {"role": "assistant", "content": "<answer>Right</answer>"}]}
MODEL = "results/NAME/global_step_2/actor"


def by_page(has_one):
    pages = [page for page in PAGES if page not in TUTORIALS and any(map(has_one, commands(page)))]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def is_ours(words):
    return words[0] == "ragen"


def needs_more(words):
    return is_ours(words) and bool(NEEDS_MORE.search(" ".join(words)))


def can_run(words):
    return is_ours(words) and not needs_more(words) and words[1] != "ui"


def is_benchmark(words):
    return words[:2] == ["python", "-m"] and words[2].startswith("benchmarks.")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """What the pages take for granted: a checkout's examples, a run, and a few files of the reader's."""
    folder = tmp_path_factory.mktemp("home")
    shutil.copytree(ROOT / "examples", folder / "examples")
    named = f"trainer={{local_log_dir: '{folder / 'results'}', experiment_name: NAME}}"
    ragen("train", "--config-name", "tiny", *SMALL, named)
    saved_vision_model("smolvlm", folder / "seeing")
    (folder / "results/play/exports").mkdir(parents=True)
    (folder / "results/play/exports/ID.jsonl").write_text(json.dumps(CHAT))
    (folder / "my.csv").write_text("Aufgabe,answer\n" + "".join(f"What is {n} + 1?,{n + 1}\n" for n in range(60)))
    return folder


def small(words):
    """The arguments with two steps in place of many, a few short episodes, and a tiny model for a hub's."""
    text = re.sub(r"step_\d\d+", "step_2", "\0".join(words[1:]))
    text = re.sub(r"(--tournament\0|--step\0|total_groups=)\d+", r"\g<1>2", text)
    text = text.replace("trainer.seed=1,2", "trainer.seed=1") if "=gae,grpo" in text else text
    text = re.sub(r"=(PATH|Qwen/|HuggingFaceTB/)[^\0]*", f"={MODEL}", text)
    arguments = [str(path) for word in text.split("\0") for path in (Path().glob(word) if "*" in word else [word])]
    if arguments[0] == "plan":
        return [*arguments, f"model_path={MODEL}"]
    if arguments[0] not in ("train", "eval", "process", "sweep"):
        return arguments
    if arguments[0] == "train" and arguments[1].startswith("results/"):  # a run that resumes keeps its settings
        return [*arguments, "trainer.total_training_steps=3", "trainer.max_actor_ckpt_to_keep=null"]
    has_model = "model" in text or re.search("tiny|ablations", text) or arguments[1].startswith("results/")
    lenient = ["process.total_groups=2"] * (arguments[0] == "process")
    lenient += ["sft.min_score=-100"] * ("teacher.jsonl" in text)
    lenient += ["--runs", "grpo/seed-1"] * (arguments[0] == "sweep")
    short = [] if re.search("diplomacy|league", text) else SHORT  # a game must be played to its end
    model = "seeing" if "visual" in text else MODEL
    return [*arguments, *SMALL, *short, *[f"model_path={model}"] * (not has_model), *lenient]


@pytest.mark.large
@by_page(can_run)
def test_commands_run_at_small_size(page, home, tmp_path, monkeypatch):
    monkeypatch.setattr("ragen.llm_agent.scores.RANDOM_EPISODES", 1)
    monkeypatch.chdir(shutil.copytree(home, tmp_path / "home"))
    for words in filter(can_run, commands(page)):
        assert ragen(*small(words)).strip(), words


@by_page(needs_more)
def test_the_settings_of_commands_that_need_more_are_valid(page):
    for words in filter(needs_more, commands(page)):
        preset = words[words.index("--config-name") + 1] if "--config-name" in words else "base"
        overrides = [word for word in words if "=" in word]
        config = load_config(preset, overrides)
        assert (config.model_dump() != load_config(preset).model_dump()) == bool(overrides)


@pytest.mark.large
@by_page(lambda words: is_benchmark(words) or words[:2] == ["ragen", "ui"])
def test_benchmarks_and_the_viewer_know_their_flags(page, monkeypatch, capsys):
    for words in commands(page):
        flags = {word for word in words if word.startswith("--")}
        if is_benchmark(words):
            monkeypatch.setattr(sys, "argv", [words[2], "--help"])
            with pytest.raises(SystemExit):
                runpy.run_module(words[2], run_name="__main__")
            assert flags | {"--help"} <= set(re.findall(r"--[\w-]+", capsys.readouterr().out))
        elif words[:2] == ["ragen", "ui"]:
            assert flags <= set(re.findall(r"--[\w-]+", ragen("ui", "--help")))


def test_the_files_that_commands_name_exist():
    words = {word.partition("::")[0] for page in PAGES for command in commands(page) for word in command}
    files = {word for word in words if word.startswith(("scripts/", "external/", "examples/"))}
    assert "scripts/quickstart.sh" in files
    assert [file for file in files if not (ROOT / file).exists()] == []


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_python_examples_import_what_exists(page):
    nodes = [node for block in blocks(page, "python") for node in ast.walk(ast.parse(block))]
    wanted = [(node.module, name.name) for node in nodes if isinstance(node, ast.ImportFrom) for name in node.names]
    wanted += [("ragen", name) for name in re.findall(r"(?<!from )\bragen\.(\w+)\(", "".join(blocks(page, "python")))]
    assert [pair for pair in wanted if not hasattr(importlib.import_module(pair[0]), pair[1])] == []
