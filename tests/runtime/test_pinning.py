"""A run keeps the models and the date that it began with."""

import json
import shutil
from datetime import date

import pytest
import torch
from huggingface_hub import snapshot_download
from peft import PeftModel
from transformers import AutoModelForCausalLM

import ragen
from ragen.errors import ConfigError
from ragen.model.loading import load_model
from ragen.model.players import PlayerFinder
from ragen.model.source import ModelSource, fetch, start_of
from ragen.model.tokenizer import byte_tokenizer
from ragen.tracking.episodes import read_episodes
from tests.model.hub import serving
from tests.model.sources import saved_adapter, saved_whole
from tests.support import model_config, results_of, small_config

NAME = "someone/model"
BRIEF = "es_manager={train: {env_groups: 2}, val: {env_groups: 2}}", "agent_proxy.max_turn=2", "trainer.save_freq=1"
LORA = f"model_path={NAME}", "lora.rank=2", *BRIEF
TOKENS = torch.arange(20)[None]


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with serving(tmp_path / "cache", monkeypatch) as hub:
        saved_whole(tmp_path / "first", seed=1), saved_whole(tmp_path / "second", seed=2)
        hub.first = hub.push(NAME, tmp_path / "first", "v1")
        yield hub


def move_main(hub, tmp_path):
    """The makers push other weights, and some other program on this machine fetches them."""
    hub.push(NAME, tmp_path / "second")
    snapshot_download(NAME)


def steps(name, count):
    return f"trainer.experiment_name={name}", f"trainer.total_training_steps={count}"


def assert_same(model, expected):
    torch.testing.assert_close(model(TOKENS).logits, expected(TOKENS).logits, atol=1e-4, rtol=0)


def on_first(adapter, tmp_path):
    return PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(tmp_path / "first"), adapter)


@pytest.mark.large
def test_a_run_goes_on_with_its_own_revision_after_main_has_moved(hub, train, tmp_path):
    every_role = *LORA, "algorithm={adv_estimator: gae, kl_ctrl: {kl_coef: 0.1}}", "trainer.test_freq=1"
    unbroken, _ = train(*every_role, *steps("unbroken", 2))
    train(*every_role, *steps("broken", 1))
    move_main(hub, tmp_path)
    shutil.rmtree(tmp_path / f"cache/models--someone--model/snapshots/{hub.first}")  # as on another machine
    resumed, _ = train(*every_role, *steps("broken", 2))
    assert results_of(resumed.run_dir) == results_of(unbroken.run_dir)
    assert json.loads((resumed.run_dir / "run.json").read_text())["revisions"] == {NAME: hub.first}
    settings = json.loads((resumed.checkpoint / "adapter_config.json").read_text())
    assert (settings["base_model_name_or_path"], settings["revision"]) == (NAME, hub.first)

    ragen.export(resumed.run_dir, tmp_path / "merged")
    assert_same(AutoModelForCausalLM.from_pretrained(tmp_path / "merged"), on_first(resumed.checkpoint, tmp_path))
    baseline = ragen.load_config(str(resumed.run_dir), [f"model_path={NAME}"])
    for model in (baseline.actor_rollout_ref.model, PlayerFinder(start_of(baseline)).find(NAME).source.model):
        assert_same(load_model(model), AutoModelForCausalLM.from_pretrained(tmp_path / "first"))


def test_an_adapter_with_no_stored_revision_finds_its_base_or_is_refused(hub, tmp_path):
    base, adapter = ModelSource(model_config()).at(NAME, override_config={}), tmp_path / "adapter"
    expected = saved_adapter(base, adapter)
    base.write_identity(adapter)
    settings = json.loads((adapter / "adapter_config.json").read_text()) | {"base_model_name_or_path": NAME}
    (adapter / "adapter_config.json").write_text(json.dumps(settings))
    move_main(hub, tmp_path)
    assert_same(load_model(base.at(str(adapter)).model), expected)
    shutil.rmtree(tmp_path / f"cache/models--someone--model/snapshots/{hub.first}")
    with pytest.raises(ConfigError, match=r"not those that the adapter .* hf download someone/model --revision"):
        load_model(base.at(str(adapter)).model)


def test_a_name_may_have_a_revision(hub, tmp_path):
    move_main(hub, tmp_path)
    for revision in ("v1", hub.first):
        model = small_config(f"model_path={NAME}@{revision}").actor_rollout_ref.model
        assert_same(load_model(model), AutoModelForCausalLM.from_pretrained(tmp_path / "first"))
    with pytest.raises(ConfigError, match=r"'someone/model@v9' is not a folder.*revision"):
        fetch(f"{NAME}@v9")


def test_an_adapter_on_the_hub_loads_by_its_name(hub, train, tmp_path):
    adapter = tmp_path / "adapter"
    expected = saved_adapter(ModelSource(model_config()).at(NAME, override_config={}), adapter)
    settings = json.loads((adapter / "adapter_config.json").read_text()) | {"base_model_name_or_path": NAME}
    (adapter / "adapter_config.json").write_text(json.dumps(settings))
    commit = hub.push("someone/adapter", adapter)
    result, _ = train("model_path=someone/adapter", *BRIEF, *steps("a", 1), "actor_rollout_ref.actor.optim.lr=0")
    assert_same(AutoModelForCausalLM.from_pretrained(result.checkpoint), expected)
    revisions = json.loads((result.run_dir / "run.json").read_text())["revisions"]
    assert revisions == {"someone/adapter": commit, NAME: hub.first}
    assert PlayerFinder(start_of(small_config(f"model_path={NAME}"))).find("someone/adapter").lora_rank == 4


@pytest.mark.large
def test_a_resume_a_branch_and_an_evaluation_print_the_runs_first_date(train, tmp_path, monkeypatch):
    def on(day):
        monkeypatch.setattr("ragen.runtime.pinning.date", type("Calendar", (), {"today": lambda: day}))

    def dates(file):
        turns = [turn for episode in read_episodes(file) for turn in episode.turns]
        return {byte_tokenizer().decode(turn.context.ids())[:10] for turn in turns}

    (tmp_path / "dated.jinja").write_text('{{ strftime_now("%Y-%m-%d") }}' + byte_tokenizer().chat_template)
    dated = *BRIEF, f"actor_rollout_ref.model.custom_chat_template={tmp_path}/dated.jinja"
    on(date(2020, 12, 31))
    train(*dated, *steps("run", 1))
    on(date(2021, 1, 1))
    run, _ = train(*dated, *steps("run", 2))
    branch, _ = train(*dated, *steps("branch", 3), f"trainer.resume_from_path={run.checkpoint.parent}")
    ragen.evaluate(str(branch.run_dir), [f"output.dir={tmp_path}/scores"])
    files = run.run_dir / "episodes/train_step_2.jsonl", branch.run_dir / "episodes/train_step_3.jsonl"
    assert [dates(file) for file in (*files, *tmp_path.glob("scores/*[0-9].jsonl"))] == [{"2020-12-31"}] * 3

    manifest = json.loads((run.run_dir / "run.json").read_text()) | {"created": "2019-06-15T12:00:00"}
    del manifest["template_date"]
    (run.run_dir / "run.json").write_text(json.dumps(manifest))
    assert ragen.load_config(str(run.run_dir)).actor_rollout_ref.model.template_date == "2019-06-15"
