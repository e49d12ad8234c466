import csv
import shutil
from xml.etree import ElementTree

import matplotlib
import pytest

import ragen
from ragen.cli import run_command
from ragen.errors import RagenError
from tests.sweeps.made_up import SUCCESS, write_run

GAE = "algorithm.adv_estimator=gae"


def groups_of(folder, **options):
    return {row.group: row.seeds for row in ragen.compare(folder, **options).rows}


@pytest.mark.large
def test_the_command_prints_the_table_and_writes_it_with_a_plot(tmp_path, capsys):
    for seed, score in enumerate([0.2, 0.3, 0.7]):
        write_run(tmp_path, f"first-{score}", seed, [0, 0.1, score], f"trainer.save_freq={seed}")
    write_run(tmp_path, "other", 0, [0, 0, 0.5], GAE)
    run_command(["compare", str(tmp_path), "--csv", str(tmp_path / "table.csv")])
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "adv_estimator=grpo 2 3 0.400 0.000 to 1.000 0.250 0.200 0.300 0.700" in lines
    assert "adv_estimator=gae 2 1 0.500 - 0.250 0.500" in lines
    assert any(line.startswith("note: One seed gives no interval") for line in lines)
    three, one = csv.DictReader((tmp_path / "table.csv").read_text().splitlines())
    assert (float(three["high"]), three["n"], one["high"]) == (1, "3", "")
    assert (tmp_path / "compare.png").read_bytes().startswith(b"\x89PNG")


def test_another_view_leaves_a_sweeps_plot_alone(tmp_path):
    write_run(tmp_path, "plain", 0, [0.1, 0.1, 0.2])
    run_command(["compare", str(tmp_path), "--step", "1"])
    assert [file.name for file in tmp_path.glob("*.png")] == ["compare_step_1.png"]


def test_the_plot_has_each_groups_mean_inside_its_band(tmp_path, monkeypatch):
    figures = []
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda figure, *_, **__: figures.append(figure))
    for seed, score in enumerate([0.2, 0.3, 0.7]):
        write_run(tmp_path, f"study/plain/seed-{seed}", seed, [0.1, 0.1, score])
    ragen.compare(tmp_path).write_plot(tmp_path / "plot.svg")
    [axes] = figures[0].axes
    mean, random = axes.lines
    assert (mean.get_label(), list(mean.get_ydata())) == ("plain (n=3)", pytest.approx([0.1, 0.1, 0.4]))
    band = axes.collections[0].get_paths()[0].vertices[:, 1]
    assert (band.min(), band.max(), random.get_ydata()[0]) == (0, 1, 0.25)


# Two seeds that are 0.1 apart have a standard error of 0.05, and so a margin of 12.7062 x 0.05 = 0.63531.
@pytest.mark.large
@pytest.mark.parametrize(
    ("metric", "first", "low", "high"),
    [
        ("val-env/success", 0.8, 0.21469, 1),
        ("val-env/Tag/pass@4", 0.1, 0, 0.78531),
        ("train/Tag/truncated", 0.45, 0, 1),
        ("matches/bot:minimax/X/loss", 0.45, 0, 1),
        ("actor/pg_clipfrac_lower", 0.45, 0, 1),
        ("val-env/Tag/own_flag", 0.45, 0, 1),
        ("actor/entropy", 0.45, 0, 1.13531),
        ("timing_s/gen", 0.45, 0, 1.13531),
        ("critic/vf_explained_var", 0.45, -0.13531, 1),
        ("actor/pg_loss", 0.45, -0.13531, 1.13531),
        ("val-env/Tag/episode_reward", 0.45, -0.13531, 1.13531),
        ("val-env/Tag/win", 2.45, 1.86469, 3.13531),  # a user's count, under the name of one of our shares
    ],
)
def test_an_interval_stays_within_what_the_metric_can_be(tmp_path, monkeypatch, metric, first, low, high):
    figures = []
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda figure, *_, **__: figures.append(figure))
    for seed, value in enumerate([first, first + 0.1]):
        write_run(tmp_path, f"a/seed-{seed}", seed, [0, 0, 0], **{metric: value, "val-env/Tag/non-zero/own_flag": 1.0})
    comparison = ragen.compare(tmp_path, metrics=[metric])
    comparison.write_plot(tmp_path / "plot.svg")
    [row], band = comparison.rows, figures[0].axes[0].collections[0].get_paths()[0].vertices[:, 1]
    assert (row.low, row.high, band.min(), band.max()) == pytest.approx((low, high, low, high), abs=1e-5)


@pytest.mark.large
def test_a_users_text_stays_text_in_the_table_the_csv_and_the_plot(tmp_path):
    names = {
        "=SUM(A1)": "'=SUM(A1)",
        " +1": "' +1",
        "-2+3": "'-2+3",
        "@a;=1": "'@a;'=1",
        '_a,"b" | *c*': '_a,"b" | *c*',
        "$\\nonsense{$ é": "$\\nonsense{$ é",
        "\t=1\r\nb\x1b[2J\u202e": "\\t=1\\r\\nb\\x1b[2J\\u202e",
    }
    metric = "=$\\nonsense{$\x07"
    for name in names:
        write_run(tmp_path, name, 1, [0, 0, 0], **{metric: -0.5})
    write_run(tmp_path, "unfinished\x1b[2J", 1, [0])
    comparison = ragen.compare(tmp_path, metrics=[metric])
    assert {row.group for row in comparison.rows} == names.keys()

    assert all(line.isprintable() for line in str(comparison).split("\n"))
    assert len(str(comparison).partition("\n\n")[0].split("\n")) == 2 + len(names) + 1
    comparison.write_csv(tmp_path / "table.csv")
    rows = list(csv.DictReader((tmp_path / "table.csv").read_text(encoding="utf-8").splitlines()))
    assert {row["group"] for row in rows} == set(names.values())
    assert {(row["metric"], row["mean"]) for row in rows} == {("'=$\\nonsense{$\\x07", "-0.5")}
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        comparison.write_plot(tmp_path / "plot.svg")
    drawn = set(ElementTree.parse(tmp_path / "plot.svg").getroot().itertext())
    assert {"=$\\nonsense{$\\x07", "$\\nonsense{$ é (n=1)", '_a,"b" | *c* (n=1)'} <= drawn


def test_a_metrics_name_makes_a_plain_file_name(tmp_path):
    metric = "../$(a) " + "é" * 150
    run = write_run(tmp_path, "run", 1, [0, 0, 0], **{metric: 1})
    run_command(["compare", str(run), "--metric", metric])
    assert [file.name for file in tmp_path.rglob("*.png")] == [f"compare__a_{'é' * 94}.png"]


def test_an_ablations_groups_have_its_names_even_where_two_are_set_alike(tmp_path):
    for name, overrides in {"plain": [], "control": [], "critic": [GAE]}.items():
        for seed in (1, 2):
            own_start = f"model_path=results/sft/seed-{seed}/global_step_9/actor"
            write_run(tmp_path, f"study/{name}/seed-{seed}", seed, [0, 0, seed / 10], own_start, *overrides)
    assert groups_of(tmp_path) == {name: {1: 0.1, 2: 0.2} for name in ("control", "plain", "critic")}


@pytest.mark.large
@pytest.mark.parametrize(
    ("override", "labels"),
    [
        ("trainer.max_lag=1", ["max_lag=0", "max_lag=1"]),
        ("model_path=random:llama", ["model_path=random:qwen2", "model_path=random:llama"]),
        ("actor_rollout_ref.actor.optim.lr=0.1", ["actor.optim.lr=0.001", "actor.optim.lr=0.1"]),
        ("algorithm=scalerl", ["a", "b"]),  # too many keys for a label
        ("custom_envs.Bandit.max_actions_per_traj=3", ["a, ..."]),
        ("trainer.launcher=inline", ["a, ..."]),
    ],
)
def test_groups_are_labelled_by_what_differs(tmp_path, override, labels):
    write_run(tmp_path, "a", 1, [0, 0, 0])
    write_run(tmp_path, "b", 2, [0, 0, 0], override)
    assert list(groups_of(tmp_path)) == labels


def test_seeds_with_other_code_or_data_are_no_replicates(tmp_path):
    for seed, (file, digest) in enumerate([("/a/reward.py", "1f"), ("/moved/reward.py", "1f"), ("/a/reward.py", "2e")]):
        write_run(
            tmp_path, f"a/seed-{seed}", seed, [0, 0, seed / 10], inputs={"custom_reward_function.path": {file: digest}}
        )
    comparison = ragen.compare(tmp_path)
    assert [row.seeds for row in comparison.rows] == [{0: 0.0, 1: 0.1}, {2: 0.2}]
    assert "/a/reward.py has changed" in "\n".join(comparison.notes)


def test_what_does_not_count_is_left_out_and_named(tmp_path):
    scores = {1: [0, 0.1, 0.2], 2: [0, 0.9], 3: [0, 0.3, None], 4: [0, 0, 0], 5: [0, 0, 0]}
    runs = {seed: write_run(tmp_path, f"study/a/seed-{seed}", seed, own) for seed, own in scores.items()}
    with (runs[2] / "metrics.jsonl").open("a") as file:
        file.write('{"step": 2, "val-env/Fro')
    (runs[4] / "config.yaml").write_text("trainer: [")
    (runs[5] / "config.yaml").write_text("trainer: 3")
    shutil.copytree(runs[1], tmp_path / "twin")
    comparison = ragen.compare([tmp_path, runs[1]])
    assert [row.seeds for row in comparison.rows] == [{1: 0.2}]
    notes = "\n".join(comparison.notes)
    for told in (
        "seed-2 is unfinished, at step 1 of 2",
        "seed-3 has no finite",
        "seed-4/config.yaml is",
        "seed-5/config.yaml is",
    ):
        assert told in notes
    assert notes.count("no replicate") == 1
    assert groups_of(tmp_path, step=1) == {"a": {1: 0.1, 2: 0.9, 3: 0.3}}


def test_unequal_lengths_are_told(tmp_path):
    write_run(tmp_path, "short", 1, [0, 0.1, 0.2])
    write_run(tmp_path, "long", 1, [0, 0.3, 0.4, 0.9], "trainer.total_training_steps=3")
    assert "The groups end at different steps" in str(ragen.compare(tmp_path))
    assert list(groups_of(tmp_path, step=2).values()) == [{1: 0.4}, {1: 0.2}]


def test_a_run_that_the_filter_stopped_has_finished(tmp_path):
    soon = "actor_rollout_ref.rollout.rollout_filter_empty_stop_steps=1"
    write_run(tmp_path, "a/seed-1", 1, [0, 1.0], soon, **{"rollout/kept_groups": 0})
    write_run(tmp_path, "a/seed-2", 2, [0, 0, 0.5], soon)
    comparison = ragen.compare(tmp_path)
    assert comparison.rows[0].seeds == {1: 1.0, 2: 0.5} and "end at steps 1 to 2" in str(comparison)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run --metric val-env/FrozenLake/sucess", f"Did you mean '{SUCCESS}'"),
        ("run --plot plot.txt", "must end in one of .png"),
        ("run --csv run/metrics.jsonl", "ends in .csv"),
        ("run --plot run/run.json/plot.png", "Cannot write"),
        ("run empty", "empty holds no run"),
    ],
)
def test_a_mistake_is_named(tmp_path, monkeypatch, arguments, message):
    write_run(tmp_path, "run", 1, [0, 0, 0])
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path)
    with pytest.raises(RagenError, match=message):
        run_command(["compare", *arguments.split()])
