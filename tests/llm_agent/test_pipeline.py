import asyncio
import contextlib
import threading

import pytest

from ragen.errors import RagenError, WorkerDied
from ragen.llm_agent.agent_proxy import LLMAgentProxy
from ragen.llm_agent.scores import random_success
from ragen.rollout import Reply
from ragen.seeds import derive_seed
from tests.llm_agent.scripted import TOKENIZER, counter_config

SIMULATORS = "custom_envs.Test.env_type=tests.llm_agent.simulators"


class Engine:
    """Always answers `a`, once `before(request)` has returned."""

    def __init__(self, before=None):
        self.before, self.live, self.seeds = before, 0, set()

    async def generate(self, request):
        self.seeds.add(request.seed)
        await (self.before(request) if self.before else asyncio.sleep(0))
        reply = Reply(finish_reason="stop")
        for token in TOKENIZER.encode("a</answer>", add_special_tokens=False):
            reply.append(token, -1.0)
        return reply

    def join(self, episodes):
        self.live += episodes

    def leave(self):
        self.live -= 1


def proxy_for(engine, *overrides):
    config = counter_config(f"{SIMULATORS}:Simulator", *overrides, groups=3, size=2)
    return contextlib.closing(LLMAgentProxy(config, engine, TOKENIZER))


def first_request_of(step, episode=0):
    return derive_seed(0, step, episode, 0)


def run(proxy, steps, lag):
    batches, envs = [], proxy.train_es_manager
    for step in range(1, steps + 1):
        if lag:
            proxy.play_ahead(min(step + lag, steps))
        groups = proxy.rollout()
        metrics = envs.curriculum.observe(step, groups, envs.task_keys, envs.stage)
        episodes = [(e.id, e.tag, e.seed, e.outcome, e.reward) for group in groups for e in group.episodes]
        batches.append((episodes, envs.tasks_drawn, envs.task_keys, metrics))
    return batches


@pytest.mark.parametrize("threads", [False, True])
def test_batches_played_ahead_are_those_of_a_synchronous_run(threads):
    stages = "[{tags: [Bandit], until_step: 1}, {tags: [Bandit, Test], until_step: 3}]"
    settings = f"es_manager.curriculum.stages={stages}", f"custom_envs.Test.parallel_friendly={threads}"
    engines = Engine(), Engine()
    with proxy_for(engines[0], *settings) as plain, proxy_for(engines[1], *settings) as ahead:
        expected = run(plain, 6, lag=0)
        assert run(ahead, 6, lag=2) == expected
    assert [metrics["stage"] for *_, metrics in expected] == [0, 1, 1, 2, 2, 2]
    assert engines[0].seeds == engines[1].seeds and engines[1].live == 0


def test_a_mastered_stage_ends_late_and_its_last_batches_do_not_count_for_the_next():
    stages = "[{tags: [Test], until_success: 0.5}, {tags: [Test], until_success: 0.5}]"
    with proxy_for(Engine(), f"es_manager.curriculum={{window: 1, stages: {stages}}}") as proxy:
        assert [metrics["stage"] for *_, metrics in run(proxy, 8, lag=2)] == [0, 0, 0, 1, 1, 1, 2, 2]


def test_a_slow_episode_is_waited_for_while_later_batches_go_on():
    later = asyncio.Event()

    async def before(request):
        if request.seed == first_request_of(1):
            await asyncio.wait_for(later.wait(), 60)
        elif request.seed == derive_seed(0, 3, 5, 2):  # the last turn of step 3
            later.set()

    with proxy_for(Engine(before)) as proxy:
        proxy.play_ahead(3)
        groups = proxy.rollout()
        assert [(group.seed, [e.outcome for e in group.episodes]) for group in groups] == [
            (10000 + number, ["success"] * 2) for number in range(3)
        ]
        assert proxy.train_es_manager.tasks_drawn == 3  # what a checkpoint records


@pytest.mark.parametrize("error", [WorkerDied, RagenError, ZeroDivisionError])
def test_an_error_in_the_background_reaches_its_own_step_with_its_type(error):
    async def before(request):
        if request.seed == first_request_of(2):
            raise error("in step 2")

    with proxy_for(Engine(before)) as proxy:
        proxy.play_ahead(3)
        assert len(proxy.rollout()) == 3
        with pytest.raises(error, match="in step 2"):
            proxy.rollout()


def test_closing_ends_the_batches_in_flight_and_closes_their_environments(tmp_path):
    started = threading.Semaphore(0)

    async def before(request):
        started.release()
        await asyncio.Event().wait()

    with proxy_for(engine := Engine(before), f"custom_envs.Test.env_config={{closed: '{tmp_path}'}}") as proxy:
        proxy.play_ahead(2)
        assert all(started.acquire(timeout=60) for _ in range(12))
    assert engine.live == 0 and len(list(tmp_path.iterdir())) == 12


def test_an_environment_that_is_not_thread_safe_is_called_from_one_thread(monkeypatch):
    monkeypatch.setattr("ragen.llm_agent.scores.RANDOM_EPISODES", 1)
    with proxy_for(Engine(), f"{SIMULATORS}:Database") as proxy:
        random_success(proxy.val_es_manager)
        proxy.play_ahead(3)
        groups = [group for val in (True, False, False, True, False) for group in proxy.rollout(val)]
    assert {episode.error for group in groups for episode in group.episodes} == {None}
