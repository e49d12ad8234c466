"""Each tutorial is followed as it is written, in an empty folder, and must reach the results that it promises.

With `TUTORIAL_VENV=PATH`, the commands are those of another virtual environment, such as one that has only the wheel.
"""

import csv
import os
import re
import shlex
import signal
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest

from ragen import load_config
from tests.manual.tutorials import TUTORIALS, Command, File, broken_promises, steps
from tests.support import read_lines

FIRST_RUN, DATA_AND_REWARD, AGENT, ENVIRONMENT, ALGORITHM, GPU = TUTORIALS
OTHER_VENV = os.environ.get("TUTORIAL_VENV")
PROGRAMS = Path(OTHER_VENV or sys.prefix, "bin").absolute()


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if OTHER_VENV:
        monkeypatch.delenv("PYTHONPATH")


def run(program, *arguments, typed="", status=0):
    command = [PROGRAMS / program, *arguments]
    done = subprocess.run(command, input=typed, capture_output=True, text=True, timeout=900)
    print("$", program, shlex.join(arguments), "\n" + done.stdout + done.stderr)
    assert done.returncode == status
    return done.stdout + done.stderr


def open_the_viewer():
    with subprocess.Popen([PROGRAMS / "ragen", "ui", "--port", "0"], stdout=subprocess.PIPE, text=True) as server:
        try:
            link = re.search(r"http://\S+", server.stdout.readline())[0]
            browser = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor())
            with browser.open(link, timeout=60) as page:
                return page.read().decode()
        finally:
            server.send_signal(signal.SIGINT)
            server.communicate(timeout=60)


def follow(page, typed=""):
    """Returns all that the commands printed. `typed` is what the page tells its reader to type."""
    outputs = []
    for step in steps(page):
        match step:
            case File(name, text):
                Path(name).write_text(text)
            case Command(["pip", "install", package]):
                run("python", "-c", f"import {package}")
            case Command(["ragen", "ui"]):
                assert "RAGEN" in open_the_viewer()
            case Command(["ragen", "train", "--config-name", preset, *overrides]) if "Qwen/" in " ".join(overrides):
                assert load_config(preset, overrides).model_path.startswith("Qwen/")  # the run itself needs a GPU
            case Command(words):
                outputs.append(run(*words, typed=typed))
                assert step.not_printed(outputs[-1]) == []
    for metrics in Path("results").rglob("metrics.jsonl"):
        assert {line["train/errors"] for line in read_lines(metrics)[1:]} == {0}
    return "".join(outputs)


def first_and_last_success(name):
    first, *_, last = read_lines(Path("results", name, "metrics.jsonl"))
    return first["val-env/success"], last["val-env/success"]


@pytest.mark.large
def test_a_first_run():
    output = follow(FIRST_RUN, typed="Up\nLeft\nLeft\nquit\n")
    assert "Success. Total reward: 1." in output
    assert broken_promises(FIRST_RUN, *first_and_last_success("lake")) == []
    assert Path("results/lake/report.html").is_file()


@pytest.mark.large
def test_your_own_data_and_reward():
    output = follow(DATA_AND_REWARD)
    on_new_words = float(re.search(r"Success on new words: (.*)", output)[1])
    assert broken_promises(DATA_AND_REWARD, *first_and_last_success("tickets"), on_new_words) == []


@pytest.mark.large
def test_your_own_agent():
    follow(AGENT)
    assert broken_promises(AGENT, *first_and_last_success("support")) == []


@pytest.mark.large
def test_your_own_environment():
    follow(ENVIRONMENT, typed="Left\nRight\nquit\n")
    assert broken_promises(ENVIRONMENT, *first_and_last_success("corridor")) == []

    rules = Path("corridor.py")
    rules.write_text(rules.read_text().replace("random.Random(seed)", "random.Random()"))
    assert re.search("FAIL +seeds", run("ragen", "check-env", "Corridor", "--config-name", "corridor.yaml", status=1))


@pytest.mark.large
def test_a_new_algorithm():
    follow(ALGORITHM)
    with Path("results/risk/compare.csv").open() as file:
        means = {row["group"]: float(row["mean"]) for row in csv.DictReader(file)}
    with_own_loss = first_and_last_success("penalty")[1]
    assert broken_promises(ALGORITHM, means["grpo"], means["cautious"], with_own_loss) == []
    assert Path("results/risk/compare.png").is_file()
    assert "actor/moved" in read_lines("results/penalty/metrics.jsonl")[-1]


@pytest.mark.large
def test_moving_to_a_gpu():
    follow(GPU)
    assert read_lines("results/rehearsal/metrics.jsonl")[-1]["step"] == 2
    assert Path("merged-model/model.safetensors").is_file()


def test_a_promise_is_broken_by_a_result_on_the_wrong_side(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("It goes from **at most 0.3** to **at\nleast 0.6**.")
    assert broken_promises(page, 0.3, 0.6) == []
    assert broken_promises(page, 0.4, 0.5) == ["0.4 is not at most 0.3", "0.5 is not at least 0.6"]


def test_shown_output_may_differ_in_its_numbers_only():
    command = Command(["ragen"], shown=["val 20/20  success 0.750", "Saved the run"])
    assert command.not_printed("val  20/20  success 0.812\nSaved a run") == ["Saved the run"]
