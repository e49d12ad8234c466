"""Reads the commands out of the manual, and runs RAGEN's own at small size."""

import contextlib
import io
import re
import shlex
import sys
from unittest import mock

from ragen import cli
from tests.support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
SPELLINGS = {
    "python train.py": "ragen train",
    "python -m ragen.llm_agent.agent_proxy": "ragen eval",
    "python -m ragen.eval_api": "ragen eval --config-name evaluate_api_llm",
    "$API": "actor_rollout_ref.rollout.api",
}
SMALL = [
    "trainer={launcher: inline, device: cpu, total_training_steps: 2, test_freq: 2, save_freq: 2}",
    "es_manager={train: {env_groups: 4, group_size: 2}, val: {env_groups: 2, group_size: 2}}",
    "actor_rollout_ref.rollout.max_model_len=8192",
    "ppo_mini_batch_size=8",
]
SHORT = ["actor_rollout_ref.rollout.response_length=24", "agent_proxy.max_turn=2"]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(page):
    """Each as a list of words, with `ragen` for its other spellings."""
    text = "".join(blocks(page, "bash")).replace("\\\n", " ").replace(" && ", "\n")
    for spelling, same in SPELLINGS.items():
        text = text.replace(spelling, same)
    return [words for line in text.splitlines() if (words := shlex.split(line, comments=True))]


def ragen(*arguments):
    """Run the command in this process, with nothing to read, and return what it printed."""
    said = io.StringIO()
    with (
        mock.patch.multiple(sys, argv=["ragen", *map(str, arguments)], stdin=io.StringIO()),
        contextlib.redirect_stdout(said),
    ):
        try:
            cli.main()
        except SystemExit as ending:
            assert not ending.code, f"ragen {shlex.join(map(str, arguments))} failed: {ending.code}"
    return said.getvalue()
