import pytest

import ragen
from ragen.errors import ConfigError
from ragen.settings.stored import checkpoints_in
from tests.support import SMALL_RUN, without_timings


@pytest.mark.large
@pytest.mark.parametrize("rank", [0, 4], ids=["whole", "lora"])
def test_all_checkpoints_in_one_call_score_as_each_does_alone(tmp_path, capsys, rank):
    kept = "trainer.save_freq=1", "trainer.max_actor_ckpt_to_keep=null", "actor_rollout_ref.actor.optim.lr=0.01"
    run = ragen.train("tiny", [*SMALL_RUN, *kept, f"lora.rank={rank}", f"trainer.local_log_dir={tmp_path}"]).run_dir
    capsys.readouterr()
    together = ragen.evaluate_checkpoints(run, [f"output.dir={tmp_path}/all"])
    printed = capsys.readouterr().out
    assert printed.count("Loading") == 1 and printed.count("FrozenLake") == 3 and list(together) == [1, 2]

    tokens = []
    for step, checkpoint in enumerate(checkpoints_in(run), 1):
        alone = ragen.evaluate(str(checkpoint), [f"output.dir={tmp_path}/{step}"])
        assert without_timings([together[step]]) == without_timings([alone])
        [ours], [theirs] = tmp_path.glob(f"all/*_step_{step}_*.safetensors"), tmp_path.glob(f"{step}/*.safetensors")
        assert ours.read_bytes() == theirs.read_bytes()
        assert f"model_path: {checkpoint / 'actor'}" in ours.with_suffix(".config.yaml").read_text()
        tokens.append(ours.read_bytes())
    assert tokens[0] != tokens[1]  # they hold the log-probs, so the weights did change

    with pytest.raises(ConfigError, match="another model"):
        ragen.evaluate_checkpoints(run, ["model_path=random:llama"])
