"""Evaluation against two processes of `transformers serve`, with a real model."""

from collections import Counter

import pytest

import ragen
from ragen.engine.api.client import ApiClient
from ragen.errors import RagenError
from ragen.model.source import fetch
from tests.engine.api.mock_api import API, ask, engine_for, request
from tests.engine.api.real_server import CONTEXT, real_servers
from tests.support import SMOLLM, read_lines

pytestmark = pytest.mark.large


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with real_servers(fetch(SMOLLM), tmp_path_factory.mktemp("serve"), count=2) as started:
        yield started


def test_real_servers(servers, tmp_path, monkeypatch):
    """One test, because the servers take most of its time to start, and it kills one."""
    check_replies_and_errors(servers[0].url)
    check_surviving_a_death(*servers, tmp_path, monkeypatch)


def check_replies_and_errors(url):
    from transformers import AutoTokenizer

    engine = engine_for(url, model=fetch(SMOLLM), logprobs=True)
    question = request("What is the capital of France?", temperature=0.0, max_tokens=12)
    reply, too_long = ask(engine, question, request("word " * CONTEXT))
    messages = [{"role": message.role, "content": message.content} for message in question.messages]
    prompt = AutoTokenizer.from_pretrained(fetch(SMOLLM)).apply_chat_template(messages, add_generation_prompt=True)
    assert "Paris" in reply.written.text and reply.written.usage.prompt_tokens == len(prompt["input_ids"])
    assert (reply.written.logprobs, engine.metrics()["api/missing_logprobs"]) == (None, 1)
    assert too_long.outcome == "overflow"
    [stopped] = ask(engine_for(url, model="no-such-model"))
    assert isinstance(stopped, RagenError) and "There is no model 'no-such-model'" in str(stopped)


def check_surviving_a_death(survivor, victim, folder, monkeypatch):
    answers, send = Counter(), ApiClient.send

    async def send_and_kill(client, body):
        reply = await send(client, body)
        answers[client.endpoint.url] += 1
        if answers[victim.url] == 2:  # it has a second request in hand by now
            victim.process.kill()
        return reply

    monkeypatch.setattr(ApiClient, "send", send_and_kill)
    settings = [f"{API}.servers=[{victim.url},{survivor.url}]", f"{API}.model={fetch(SMOLLM)}", f"output.dir={folder}"]
    settings += ["model_config.max_concurrency=2", "actor_rollout_ref.rollout.response_length=6"]
    settings += [
        "es_manager.val.env_configs.tags=[FrozenLake]",
        "es_manager.val.env_groups=6",
        "agent_proxy.max_turn=2",
    ]
    metrics = ragen.evaluate("evaluate_api_llm", settings)

    turns = [turn for episode in read_lines(next(folder.glob("*.jsonl"))) for turn in episode["turns"]]
    assert victim.process.wait(60) != 0 and 2 <= answers[victim.url] < answers[survivor.url]
    assert (metrics["val-env/errors"], metrics["api/replies"], len(turns)) == (0, 12, 12)
    assert metrics["api/retries"] >= 1 and all(turn["reply"] for turn in turns)
    assert metrics["api/completion_tokens"] == sum(turn["api"]["usage"]["completion_tokens"] for turn in turns) > 0
