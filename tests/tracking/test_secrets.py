"""Credentials stay out of all that is shared or that others can read, and the run still has them."""

import contextlib
import json
import shutil
import stat
import sys
from pathlib import Path

import pytest

import ragen
from ragen.credentials import redact
from ragen.errors import ConfigError
from ragen.settings.secrets import hidden_argument, private_part, public_part
from ragen.settings.sweeps import label_of
from tests.promises.store import STORED
from tests.trainer.project import ENV_CONFIG, LONGER, RUN, contents, train, write_project

VARIABLES = {"SERVICE": "zq-from-a-variable", "LEVEL": "zq-easy"}
OWN = [
    f"{ENV_CONFIG}.token=${{oc.env:SERVICE}}",
    f"{ENV_CONFIG}.level=${{oc.env:LEVEL}}",
    f"{ENV_CONFIG}.github_token=zq-github",
    f"{ENV_CONFIG}.url='https://me:zq-password@localhost/x'",
    f"{ENV_CONFIG}.headers={{Authorization: 'Bearer zq-header'}}",
    f"{ENV_CONFIG}.fails=true",
]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    with (
        contextlib.chdir(folder := write_project(tmp_path_factory.mktemp("own"))),
        pytest.MonkeyPatch.context() as patch,
    ):
        for name, value in VARIABLES.items():
            patch.setenv(name, value)
        patch.setattr(sys, "argv", ["train.py", *OWN])
        train(*OWN, "trainer.logger=[tensorboard]")
        ragen.report(RUN)
    return folder


@pytest.fixture
def project(original, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(original, tmp_path / "project"))
    for name, value in VARIABLES.items():
        monkeypatch.setenv(name, value)


def stored(*overrides):
    config = ragen.load_config("tiny", ["custom_envs.T.env_type=bandit", *overrides])
    return public_part(config)["custom_envs"]["T"]["env_config"], private_part(config)["values"]


def test_only_the_owners_file_holds_a_literal_and_none_holds_a_variable(original):
    files = contents(original / RUN)
    assert [name for name, content in files.items() if b"zq-" in content] == ["secrets.json"]
    assert stat.S_IMODE((original / RUN / "secrets.json").stat().st_mode) == 0o600
    assert not any(value.encode() in files["secrets.json"] for value in VARIABLES.values())
    assert b"token: ${oc.env:SERVICE}" in files["config.yaml"] and "report.html" in files
    assert b"cannot reach https://me:<secret>@localhost/x with <secret>" in files["episodes/train_step_1.jsonl"]


def test_an_evaluation_has_them_all(project):
    lengths = {"token": 18, "github_token": 9, "url": 34, "headers": len(str({"Authorization": "Bearer zq-header"}))}
    metrics = ragen.evaluate(str(RUN), [f"{ENV_CONFIG}.fails=false"])
    assert {name: metrics[f"val-env/Guess/{name}"] for name in lengths} == lengths


def test_without_them_it_says_what_to_give_and_an_export_needs_none(project, monkeypatch):
    monkeypatch.delenv("SERVICE")
    with pytest.raises(ConfigError, match="token comes from the environment variable SERVICE, which is not set"):
        ragen.evaluate(str(RUN))
    (RUN / "secrets.json").unlink()
    with pytest.raises(ConfigError, match=f"secrets.json, which is missing.*Add {ENV_CONFIG}.github_token=VALUE"):
        ragen.evaluate(str(RUN), [f"{ENV_CONFIG}.token=mine"])
    ragen.export(RUN, "whole")
    assert Path("whole/model.safetensors").exists()


def test_a_credential_in_a_variable_may_change_and_any_other_change_is_named(project, monkeypatch):
    with pytest.raises(ConfigError, match=r"github_token has another value") as caught:
        train(*OWN, LONGER, f"{ENV_CONFIG}.github_token=zq-other")
    assert "zq-" not in str(caught.value)
    with monkeypatch.context() as patch, pytest.raises(ConfigError, match="variable LEVEL has another value"):
        patch.setenv("LEVEL", "zq-hard")
        train(*OWN, LONGER)
    monkeypatch.setenv("SERVICE", "zq-rotated")
    assert ragen.train(str(RUN), [LONGER]).metrics["val-env/Guess/non-zero/token"] == len("zq-rotated")
    assert [name for name, content in contents(RUN).items() if b"zq-" in content] == ["secrets.json"]


def test_the_credentials_in_a_run_of_format_1_reach_no_new_report(tmp_path):
    run = shutil.copytree(STORED / "format_1/ppo", tmp_path / "ppo")
    own = "custom_envs:\n  Own:\n    env_config: {github_token: zq-old, url: 'db://me:zq-old@localhost'}\n"
    text = (run / "config.yaml").read_text().replace("custom_envs:\n", own)
    (run / "config.yaml").write_text(text.replace("  options: {}", "  options: {token: zq-old}"))
    manifest = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps(manifest | {"command": ["train.py", "a.github_token=zq-old"]}))
    assert "zq-old" not in ragen.report(run).read_text()


@pytest.mark.parametrize(
    ("setting", "public"),
    [
        ("{accessToken: zq}", {"accessToken": "${secret:}"}),
        ("{password: 1234}", {"password": "${secret:}"}),
        ("{api_keys: [zq, zq]}", {"api_keys": ["${secret:}"] * 2}),
        ("{auth: {user: zq}}", {"auth": {"user": "${secret:}"}}),
        ("{headers: {X-Api-Key: zq}}", {"headers": {"X-Api-Key": "${secret:}"}}),
        ("{headers: ['Authorization: Basic zq']}", {"headers": ["Authorization: Basic ${secret:}"]}),
        ("{key: zq0123456789abcdef}", {"key": "${secret:}"}),
        ("{a: 'redis://:zq@p/ss@db:6379/0'}", {"a": "redis://:${secret:}@db:6379/0"}),
        ("{a: 'https://db/x?page=1&access_token=zq&b=2'}", {"a": "https://db/x?page=1&access_token=${secret:}&b=2"}),
        ("{a: 'host=db password=zq user=me'}", {"a": "host=db password=${secret:} user=me"}),
        (f"{{a: ghp_{'zq' * 18}}}", {"a": "${secret:}"}),
    ],
)
def test_a_literal_is_known_by_its_name_or_its_form(setting, public):
    env_config, private = stored(f"custom_envs.T.env_config={setting}")
    assert env_config == public and private
    assert hidden_argument(f"custom_envs.T.env_config={setting}") == "custom_envs.T.env_config=..."


def test_ordinary_settings_stay_as_they_are():
    plain = {"secret_word": "apple", "max_tokens": 5, "eos_token": "x", "info_key": "state", "api_key_env": "KEY"}
    plain |= {"url": "http://localhost:8000/a@b", "data": "hf://datasets/a/b@main", "text": "Basic sums, bearer bonds"}
    assert stored(*(f"custom_envs.T.env_config.{key}={value!r}" for key, value in plain.items())) == (plain, {})


def test_a_variable_is_found_through_links_and_inside_text(monkeypatch):
    monkeypatch.setenv("A", "zq")
    monkeypatch.setenv("N", "3")
    settings = {"a": "${oc.env:A,other}", "b": "'db://me:${.a}@db'", "c": "${oc.env:UNSET_HERE,plain}"}
    settings["n"] = "'${oc.decode:${oc.env:N}}'"
    env_config, private = stored(*(f"custom_envs.T.env_config.{key}={value}" for key, value in settings.items()))
    assert (env_config, private) == ({"a": "${oc.env:A}", "b": "db://me:${oc.env:A}@db", "c": "plain", "n": 3}, {})


def test_a_swept_credential_names_no_folder():
    labels = {label_of({"custom_envs.T.env_config.token": value}) for value in ("zq-one", "zq-two")}
    assert len(labels) == 2 and not any("zq" in label for label in labels)


def test_a_message_quotes_no_key_of_the_environment(monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "zq-in-a-variable")
    monkeypatch.setenv("TOKENIZER_PATH", "/models/mine")
    assert redact("zq-in-a-variable is wrong for /models/mine") == "$SOME_API_KEY is wrong for /models/mine"
