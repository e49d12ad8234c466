"""Whole evaluations of an API model, and its settings."""

import inspect
import json
import re
from typing import get_args

import pytest
import yaml

import ragen
from ragen.errors import ConfigError
from ragen.llm_agent.context.reply_format import as_local
from ragen.rollout import Reply, TextCompletion
from ragen.runtime.preflight import preflight
from ragen.runtime.session import open_session
from ragen.settings.secrets import public_part
from ragen.web.evaluations import summary
from ragen.web.library import Library
from tests.engine.api.mock_api import API, Answer, chat, error
from tests.support import ROOT, read_lines, run_python

KEY = "sk-made-up-0123456789"
PRESET, ROLLOUT = "evaluate_api_llm", "actor_rollout_ref.rollout"
GOOD = "<think>So.</think><answer>go</answer>"


def on_counter(server, folder, episodes=4):
    """An environment that takes any action, pays 1 for the first, and ends in success after three."""
    return [
        *(f"{API}.base_url={server.url}", f"{API}.max_concurrency=1", f"output.dir={folder}"),
        "custom_envs.Counter.env_type=tests.llm_agent.scripted:Counter",
        *(f"es_manager.{split}.env_configs.tags=[Counter]" for split in ("train", "val")),
        f"es_manager.val.env_groups={episodes}",
    ]


def episodes_in(folder):
    [file] = folder.glob("*.jsonl")
    return read_lines(file)


@pytest.mark.large
def test_the_originals_command_needs_no_torch_and_writes_no_key(serve, tmp_path, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    server = serve(chat("<think>So.</think><answer>Up</answer>"), error(400, f"Flagged for {KEY}"), chat("Hm."))
    entry = f"{{provider_name:openai,model_name:served,base_url:'{server.url}',api_key_env:MY_KEY}}"
    arguments = [f"model_info.mine={entry}", "model_config.model_name=mine", "model_config.max_concurrency=1"]
    arguments += ["es_manager.val.env_groups=3", "agent_proxy.max_turn=1", f"output.dir={tmp_path}"]
    result = run_python("-X", "importtime", "-m", "ragen.eval_api", *arguments)
    assert result.returncode == 0, result.stderr[-2000:]
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "openai._client" in imported and not imported & {"torch", "transformers", "ray", "anthropic._client"}
    assert "2 replies took 20 prompt tokens (0 cached) and 6 completion tokens" in result.stdout
    assert "Failed requests 1." in result.stdout
    assert {name: server.calls[0].body[name] for name in ("model", "temperature", "max_tokens")} == {
        "model": "served",
        "temperature": 0,
        "max_tokens": 512,
    }
    first, failed, _ = episodes_in(tmp_path)
    assert (first["policy"], first["turns"][0]["actions"], failed["outcome"]) == ("served", ["Up"], "error")
    assert KEY not in result.stdout + result.stderr + "".join(file.read_text() for file in tmp_path.iterdir())


def test_scores_and_token_counts_of_episodes_that_end_in_every_way(serve, tmp_path):
    too_long = error(400, "maximum context length is 9 tokens")
    server = serve(error(400, "Flagged"), too_long, chat(""), chat(GOOD))
    metrics = ragen.evaluate(PRESET, [*on_counter(server, tmp_path), f"{ROLLOUT}.response_length=9000"])
    episodes = episodes_in(tmp_path)
    assert [(e["outcome"], len(e["turns"])) for e in episodes] == [
        *(("error", 0), ("overflow", 0), ("success", 4), ("success", 3))
    ]
    assert (metrics["val-env/errors"], metrics["val-env/success"], metrics["val-env/response_length"]) == (1, 2 / 4, 7)
    assert (metrics["api/prompt_tokens"], metrics["api/completion_tokens"]) == (70, 21)
    assert episodes[3]["turns"][0]["api"]["usage"]["prompt_tokens"] == 10
    assert json.loads(next(tmp_path.glob("*.metrics.json")).read_text()) == metrics
    assert summary(Library(tmp_path).evaluations()[0])["model"] == server.calls[0].body["model"]
    assert all(call.body["messages"][-1]["role"] == "user" for call in server.calls)


@pytest.mark.large
def test_environments_in_ray_actors_get_a_cluster(serve, tmp_path):
    settings = ["es_manager.val.env_configs.tags=[FrozenLake]", "custom_envs.FrozenLake.actors=1"]
    server = serve(chat("<think></think><answer>Up</answer>"))
    metrics = ragen.evaluate(PRESET, [*on_counter(server, tmp_path, episodes=2), *settings, "agent_proxy.max_turn=1"])
    assert (metrics["val-env/errors"], metrics["val-env/FrozenLake/num_actions"]) == (0, 1)


def test_token_counts_that_no_server_gave_are_left_out(serve, tmp_path):
    metrics = ragen.evaluate(PRESET, on_counter(serve(chat(GOOD, usage=None)), tmp_path, episodes=1))
    assert metrics["api/missing_usage"] == 3 and not metrics.keys() & {"api/prompt_tokens", "val-env/response_length"}


def test_tools_are_described_in_the_prompt_and_an_invented_result_is_cut_off(serve, tmp_path):
    call = '<think>Sum.</think><tool_call>{"name": "calculator", "arguments": {"expression": "6*7"}}</tool_call>'
    server = serve(chat(call + "<tool_response>41</tool_response><answer>41</answer>"), chat(GOOD))
    ragen.evaluate(PRESET, [*on_counter(server, tmp_path, episodes=1), "agent_proxy.tools=[calculator]"])
    system, _, reply, result = (message["content"] for message in server.calls[1].body["messages"])
    assert '"name": "calculator"' in system and (reply, result) == (call, "<tool_response>\n42\n</tool_response>")


def test_training_batches_can_be_played_for_their_text(serve, tmp_path):
    server = serve(chat("<answer>go</answer>", reasoning_content="So."))
    sizes = ["es_manager.train.env_groups=1", "es_manager.train.group_size=2"]
    config = ragen.load_config(PRESET, [*on_counter(server, tmp_path), *sizes])
    with open_session(config, preflight(config, training=False), training=False) as session:
        [first], [second] = session.rollout(), session.rollout()
        messages = session.proxy.train_ctx_manager.messages(session.proxy.train_es_manager.states[0])
    assert first.seed != second.seed and [episode.score for episode in second.episodes] == [1, 1]
    assert [message.content for message in messages if message.role == "assistant"] == [GOOD] * 3
    assert {call.body["temperature"] for call in server.calls} == {1}
    assert len({call.body["seed"] for call in server.calls}) == 12


@pytest.mark.parametrize(
    ("text", "reasoning", "expected"),
    [
        (f"\n{GOOD} And then <answer>more</answer>", None, GOOD),
        ("So.</think><answer>go</answer>", None, GOOD),
        ("<answer>go</answer>", "\nSo.\n", GOOD),
        (GOOD, "Apart.", GOOD),
        ("<answer>go</answer>", "", "<think></think><answer>go</answer>"),
        ("<answer>go</answer>", "As </think><answer>x", "<think>As <answer>x</think><answer>go</answer>"),
        ("<think>Say </answer>.</think><answer>go</answer>", None, "<think>Say </answer>.</think><answer>go</answer>"),
        ("<answer>go</answer>", None, "<answer>go</answer>"),
        ("<think>So.</think><answer>go", None, "<think>So.</think><answer>go"),
    ],
)
def test_a_reply_is_brought_into_the_local_form_and_no_further(text, reasoning, expected):
    reply = Reply(finish_reason="stop", written=TextCompletion("m", text, reasoning))
    assert as_local(reply, thinks=True, stop_strings=["</answer>"]) == expected


@pytest.mark.parametrize(("finish", "actions"), [("stop", ["go"]), ("length", [])])
def test_a_stop_string_that_the_server_removed_is_put_back(serve, tmp_path, finish, actions):
    server = serve(chat("<answer>go", finish))
    settings = [f"{API}.options.stop=['</answer>']", "agent_proxy.enable_think=false", "agent_proxy.max_turn=1"]
    ragen.evaluate(PRESET, [*on_counter(server, tmp_path, episodes=1), *settings])
    assert server.calls[0].body["stop"] == ["</answer>"] and episodes_in(tmp_path)[0]["turns"][0]["actions"] == actions


def test_the_originals_keys_set_ours():
    kwargs = "model_info.claude-haiku.generation_kwargs={temperature:0.7,max_tokens:99,service_tier:auto}"
    for choice in ("model_config.model_name", "model_path"):
        config = ragen.load_config(PRESET, [f"{choice}=claude-haiku", "model_config.max_concurrency=3", kwargs])
        rollout, api = config.actor_rollout_ref.rollout, config.actor_rollout_ref.rollout.api
        assert (api.provider, api.model, api.max_concurrency) == ("anthropic", "claude-haiku-4-5", 3)
        assert (rollout.val_kwargs.temperature, rollout.response_length) == (0.7, 99)
        assert api.options == {"service_tier": "auto"}


@pytest.mark.large
def test_the_default_and_the_docs_name_models_that_their_makers_sdks_list_with_no_shutdown():
    from anthropic._data.deprecated_models import DEPRECATED_MODELS
    from anthropic.types import Model
    from openai.types.shared import chat_model

    shut_down = re.findall(r'"([^" ]+)"', inspect.getsource(chat_model).partition("Deprecated values")[2])
    current = {*get_args(chat_model.ChatModel), *get_args(get_args(Model)[0])} - {*shut_down, *DEPRECATED_MODELS}
    pages = "".join(page.read_text() for page in (ROOT / "docs" / "api-models.md", ROOT / "docs" / "data-export.md"))
    entries = yaml.safe_load((ROOT / "config" / f"{PRESET}.yaml").read_text())["model_info"].values()
    named = {entry["model_name"] for entry in entries if entry["provider_name"] == "anthropic"}
    named |= {ragen.load_config(PRESET).actor_rollout_ref.rollout.api.model}
    named |= set(re.findall(r"\b(?:gpt|claude)-[\w.-]*\w", pages))
    assert "gpt-5" in shut_down and named <= current


def test_deepseeks_retired_name_stands_for_the_model_that_replaced_it():
    api = ragen.load_config(PRESET, ["model_path=deepseek-chat"]).actor_rollout_ref.rollout.api
    assert (api.model, api.options) == ("deepseek-flash", {"thinking": {"type": "disabled"}})


@pytest.mark.parametrize(
    ("answer", "finish", "actions"),
    [
        (
            error(400, "Could not finish the message because max_tokens or model output limit was reached."),
            "length",
            [],
        ),
        (Answer({"error": {"message": "Stopped because max_completion_tokens was reached."}}), "length", []),
        (chat("<think>So", "model_length"), "length", []),
        (chat("<think>So", "MAX_TOKENS"), "length", []),
        (chat("<think>Say </answer>.</think><answer>g", "length"), "length", []),
        (chat(GOOD + " And furthermore", "length"), "stop", ["go"]),
    ],
)
def test_a_reply_is_marked_as_cut_off_where_a_local_one_would_be(serve, tmp_path, answer, finish, actions):
    server = serve(answer)
    metrics = ragen.evaluate(PRESET, [*on_counter(server, tmp_path, episodes=2), "agent_proxy.max_turn=2"])
    turns = [turn for episode in episodes_in(tmp_path) for turn in episode["turns"]]
    assert [(turn["finish_reason"], turn["actions"]) for turn in turns] == [(finish, actions)] * 4
    assert (metrics["val-env/errors"], metrics["api/cut_off"], len(server.calls)) == (0, 4 * (finish == "length"), 4)
    assert metrics["val-env/Counter/truncated"] == (finish == "length")
    assert ("was cut off" in server.calls[-1].body["messages"][-1]["content"]) == (finish == "length")


def test_the_name_of_a_keys_variable_is_stored():
    stored = public_part(ragen.load_config("base", [f"{API}.api_key_env=MY_KEY"]))
    assert stored["actor_rollout_ref"]["rollout"]["api"]["api_key_env"] == "MY_KEY"


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("", "OPENAI_API_KEY is not set"),
        ("model_config.model_name=gpt4o", "Did you mean 'gpt-4o'?"),
        ("model_config.concurrency=2", "Did you mean 'max_concurrency'?"),
        (f"model_config.model_name=gpt-4o {API}.model=o3", "both choose the model"),
        (f"{API}.provider=anthropic", "differs from model_info.gpt-5.4.provider_name"),
        (f"model_info.claude-haiku.api_key={KEY}", "Keys come from the environment"),
        (f"{API}.api_key={KEY}", "Keys come from the environment"),
        (f"{API}.api_key_env={KEY}", "not the key itself"),
        (f"{API}.servers={KEY}", "should be a valid list"),
        (f"{API}.servers=[{{api_key:{KEY}}}]", "Keys come from the environment"),
        (f"{API}.servers=[{{baseurl:x}}]", "Did you mean 'base_url'?"),
        (f"{API}.base_url='http://me:{KEY}@localhost/v1'", "no password"),
        (f"{API}.base_url=localhost:8000", "Write a whole address"),
        (f"{API}.base_url=http://localhost:1 {API}.servers=[http://localhost:2]", "both set"),
        (f"{API}.options.max_tokens=9", "response_length"),
        ("agent_proxy.constrain_actions=true", "Set agent_proxy.constrain_actions=false"),
    ],
)
def test_a_mistake_is_found_before_any_request_and_no_key_is_repeated(overrides, message):
    with pytest.raises(ConfigError) as raised:
        preflight(ragen.load_config(PRESET, overrides.split()), training=False)
    assert message in str(raised.value) and KEY not in str(raised.value)


def test_training_is_refused_and_so_is_a_server_that_would_go_unused():
    with pytest.raises(ConfigError, match=r"cannot be trained.*vllm_server"):
        ragen.train(PRESET)
    with pytest.raises(ConfigError, match=f"Set {ROLLOUT}.name=api"):
        ragen.evaluate("eval", [f"{API}.base_url=http://localhost:1/v1"])
