"""Runs for the viewer's tests: a real one, to which a test can add what a model might have written."""

import json
import shutil

import ragen
from ragen.rollout import Context, Episode, Group, Reply, ToolCall, Turn
from ragen.tracking.episodes import write_episodes, write_tokens
from tests.llm_agent.scripted import TOKENIZER, play
from tests.support import SMALL_RUN, read_lines, small_config

TAGS = "[SimpleSokoban,FrozenLake]"
MIXED = [f"es_manager.train.env_configs.tags={TAGS}", f"es_manager.val.env_configs.tags={TAGS}"]
HOSTILE = "</script><img src=x onerror=alert(1)><script>alert(2)</script><!-- é 猫 🙂"
SYSTEM = "You are a careful research assistant.\n" + "Use the tools, and say where each fact came from. " * 60
QUESTION = "How many people live in Oslo and Bergen together?"
CRASH = f'The agent raised KeyError: 7\nTraceback (most recent call last):\n  File "agent.py", line 9\n    {HOSTILE}'


def train(folder, name, *overrides, preset="tiny"):
    place = [f"trainer.local_log_dir={folder}", f"trainer.experiment_name={name}", "trainer.test_freq=1"]
    return ragen.train(preset, [*SMALL_RUN, *place, *overrides]).run_dir


def train_mixed(folder, name="mixed", *overrides):
    """Two steps of Sokoban and FrozenLake, in which the filter keeps half of the groups."""
    return train(folder, name, *MIXED, "actor_rollout_ref.rollout.rollout_filter_ratio=0.5", *overrides)


def make_runs(folder):
    """Two runs of Sokoban and FrozenLake, an agent's, a league, a game of Diplomacy, and two evaluations."""
    mixed = train_mixed(folder)
    add_validation(mixed, 3, HOSTILE)
    add_task_run(folder, mixed)
    faster = train_mixed(folder, "faster", "actor_rollout_ref.actor.optim.lr=0.01")
    train(folder, "duel", "league.matches.games=4", "agent_proxy.max_turn=5", preset="tic-tac-toe-league")
    press = [
        f"es_manager.{split}={{env_groups: 1, group_size: 2, env_configs: {{tags: [DiplomacyPress]}}}}"
        for split in ("train", "val")
    ]
    rules = "horizon: 1, observation: compact, analysis_tokens: 0, min_messages: 1, message_tokens: 8"
    game = f"custom_envs.DiplomacyPress.env_config={{{rules}}}"
    room = ["actor_rollout_ref.rollout.response_length=400", "agent_proxy.max_turn=8", "trainer.val_only=true"]
    train(folder, "press", *press, game, *room)
    for run in (mixed, faster):
        evaluate(run, folder / "eval", run.name)


def evaluate(run, folder, name, *overrides):
    """Four tries at each of 16 tasks, which gives even an untrained model some successes."""
    tasks = ["es_manager.val.env_groups=16", "es_manager.val.group_size=4", "agent_proxy.max_turn=6"]
    output = f"output={{dir: {folder}, filename: {name}.jsonl, append_timestamp: false}}"
    ragen.evaluate(str(run), [*tasks, output, *overrides])
    return folder / f"{name}.jsonl"


def rewrite_episodes(file, change):
    """`change(line, episode)` edits each one in place."""
    episodes = read_lines(file)
    for line, episode in enumerate(episodes):
        change(line, episode)
    file.write_text("".join(json.dumps(episode) + "\n" for episode in episodes))


def add_step(run, step, **metrics):
    """What a live run writes in one more step: here step 2's episodes and metrics again, but for `metrics`."""
    for file in list(run.glob("episodes/*_step_2.*")):
        shutil.copyfile(file, file.with_stem(file.stem.replace("_2", f"_{step}")))
    append_metrics(run, read_lines(run / "metrics.jsonl")[2] | {"step": step} | metrics)


def add_validation(run, step, thinking, *overrides):
    """The solver's moves, after `thinking`, through the real agent proxy."""
    free = ["agent_proxy.constrain_actions=false", "agent_proxy.enable_think=true", "agent_proxy.max_turn=10"]
    config = small_config(*MIXED, *free, "actor_rollout_ref.rollout.response_length=200", *overrides)
    groups, _ = play(lambda state: f"{thinking}</think><answer>{state.env.solve()[0]}</answer>", config, val=True)
    file = run / "episodes" / f"val_step_{step}.jsonl"
    write_tokens(file.with_suffix(".safetensors"), groups, {})
    write_episodes(file, groups)
    return groups


def add_task_run(folder, trained):
    """A run of a user's agent, whose steps each have one group of some of `_task_episodes`."""
    run = shutil.copytree(trained, folder / "agent", ignore=shutil.ignore_patterns("*_step_*"))
    steps = {"train_step_1": [0, 1, 2, 3], "val_step_0": [2, 3], "val_step_1": [2], "val_step_2": [1, 2]}
    for name, lines in steps.items():
        episodes = [_task_episodes()[line] for line in lines]
        groups, file = [Group(0, "Task", 5, episodes)], run / "episodes" / f"{name}.jsonl"
        write_tokens(file.with_suffix(".safetensors"), groups, {})
        write_episodes(file, groups, {1, 3} if name.startswith("train") else None)
    return run


def _task_episodes():
    """One that failed before any call, one that forks, one that is unscored, and a plain tool loop."""
    start, helper = [("system", SYSTEM), ("user", QUESTION)], [("system", SYSTEM), ("user", f"Check this: {HOSTILE}")]
    oslo, bergen = (ToolCall("search", json.dumps({"city": city}), found) for city, found in _FOUND.items())
    forked = _turns(
        (None, start, "<think>I need both figures.</think>", oslo),
        (0, [("tool", oslo.result)], "", bergen),
        (0, [("tool", "The search timed out.")], "I cannot tell.", ToolCall("give_up")),
        (None, helper, "It looks right."),
        (None, helper, "It looks wrong."),
        (1, [("tool", bergen.result)], "", ToolCall("add", '{"a": "x"}', "Error: not a number", failed=True)),
        (5, [("tool", "Error: not a number"), ("user", "Add them yourself.")], "<think>717 + 291</think>1,008,000"),
    )
    forked[-1].reward, forked[-1].reward_parts = 1.5, {"exact": 1.0, "judge": 0.5}
    forked[-1].info = {"judge": f"It is right, but names no source. {HOSTILE}"}
    loop = _turns((None, start, "", oslo), (0, [("tool", oslo.result)], "<think>Enough.</think>\nHalf a million."))
    loop[-1].reward = -1.0
    return [
        Episode(0, "Task", 5, 0, [], "error", CRASH),
        Episode(1, "Task", 5, 0, forked, "success", metrics={"success": 1.0}, last_observation="About a million"),
        Episode(2, "Task", 5, 0, _turns((None, start, "Which year?")), "unscored"),
        Episode(3, "Task", 5, 0, loop, "failure", metrics={"success": 0.0}),
    ]


_FOUND = {"Oslo": "717,000 inhabitants", "Bergen": "291,000 inhabitants"}


def _turns(*calls):
    """Each call is its parent, its new messages, its reply, and the tools that the reply goes on to call."""
    turns, histories = [], []
    for parent, messages, said, *tools in calls:
        text = said + "".join(
            f'<tool_call>{{"name": "{t.name}", "arguments": {t.arguments}}}</tool_call>' for t in tools
        )
        prompt = ("" if parent is None else histories[parent]) + "".join(f"[{r}]{c}" for r, c in messages)
        histories.append(prompt + text)
        context = Context.of(TOKENIZER.encode(prompt, add_special_tokens=False), turns[-1].context if turns else None)
        turn = Turn(context, Reply(finish_reason="stop"), "\n".join(c for _, c in messages), text, tool_calls=tools)
        turn.parent, turn.messages = parent, [{"role": role, "content": content} for role, content in messages]
        for token in TOKENIZER.encode(text, add_special_tokens=False):
            turn.reply.append(token, -0.5)
        turns.append(turn)
    return turns


def append_metrics(run, *lines):
    with (run / "metrics.jsonl").open("a") as file:
        file.writelines(json.dumps(line) + "\n" for line in lines)
