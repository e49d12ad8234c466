import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import httpx2
import pytest
import torch
from safetensors.torch import load_file, save_file

import ragen
from ragen.engine.interface import Sampling
from ragen.engine.vllm.arguments import ENVIRONMENT
from ragen.engine.vllm.server import VllmServer
from ragen.errors import ConfigError, RagenError, WorkerDied
from ragen.model.loading import load_model
from tests.support import SMALL_RUN, small_config
from tests.workers.rollout_backends.contract import (
    SETTINGS,
    TOKENIZER,
    Contract,
    Updates,
    generate,
    learn,
    opened,
    requests,
)

pytestmark = pytest.mark.vllm

KEY = "sk-of-the-test-server"
OPEN_TO_TRAINING = {"VLLM_SERVER_DEV_MODE": "1", "VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1"}
ON_CPU = {"VLLM_CPU_KVCACHE_SPACE": "1", "VLLM_CPU_OMP_THREADS_BIND": "nobind", "VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
GREEDY = "actor_rollout_ref.rollout.val_kwargs.do_sample=false"
FLAGS = "--logprobs-mode processed_logprobs --max-logprobs -1 --max-model-len 512 --enforce-eager"


@contextlib.contextmanager
def serving(folder, flags, **environment):
    """A stock `vllm serve`. Its generation config would change the distribution, if a request let it."""
    model = load_model(small_config(*SETTINGS).actor_rollout_ref.model, seed=1)
    model.generation_config.update(do_sample=True, top_k=3, temperature=0.3, repetition_penalty=1.5)
    model.save_pretrained(folder)
    TOKENIZER.save_pretrained(folder)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [Path(sys.executable).with_name("vllm"), "serve", folder, "--host", "127.0.0.1", "--port", str(port)]
    variables = os.environ | ENVIRONMENT | OPEN_TO_TRAINING | ON_CPU | environment
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(
            [*command, *FLAGS.split(), *flags], env=variables, stdout=log, stderr=log, start_new_session=True
        )
    process.url, process.model = f"http://127.0.0.1:{port}", folder
    try:
        while "startup complete" not in (folder / "log").read_text():
            assert process.poll() is None, (folder / "log").read_text()[-3000:]
            time.sleep(0.5)
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def using(server):
    return "actor_rollout_ref.rollout.name=vllm_server", f"actor_rollout_ref.rollout.server_urls=[{server.url}/v1]"


def models_of(server):
    return httpx2.get(f"{server.url}/v1/models", headers={"Authorization": f"Bearer {KEY}"}).json()["data"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    flags = ["--dtype", "float32", "--enable-lora", "--max-loras", "2", "--max-lora-rank", "8"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VLLM_API_KEY", KEY)
        with serving(tmp_path_factory.mktemp("served"), flags) as process:
            yield process


class TestLora(Updates):
    """It comes first, while the server still has the base model that it was started with."""

    @pytest.fixture(scope="class")
    @classmethod
    def session(cls, server, tmp_path_factory):
        lora = ["lora.rank=4", "lora.alpha=16", f"model_path={server.model}"]
        with opened(tmp_path_factory.mktemp("run"), *using(server), *lora) as own:
            yield own
            learn(own)
            assert len(models_of(server)) == 5  # its own, the learner's first and latest adapters, and two players'
        assert len(models_of(server)) == 1


class TestWholeModel(Contract):
    """The run starts from other weights than the server."""

    @pytest.fixture(scope="class")
    @classmethod
    def session(cls, server, tmp_path_factory):
        with opened(tmp_path_factory.mktemp("run"), *using(server)) as own:
            yield own


def without(part, load):
    """`load`, for a server that never gets the tensors whose names have `part`."""

    def loading(server, what):
        for file in Path(getattr(what, "path", what)).glob("*.safetensors"):
            save_file({name: own.clone() for name, own in load_file(file).items() if part not in name}, file)
        load(server, what)

    return loading


@pytest.mark.parametrize(
    ("load", "message"),
    [
        (lambda *_: None, r"kept the old values of .* and \d+ more"),
        (without("lm_head", VllmServer.load_weights), r"kept the old values of lm_head.weight\. "),
    ],
    ids=["wholly", "partly"],
)
def test_an_update_that_is_too_small_to_see_and_is_ignored_stops_the_run(server, tmp_path, load, message):
    with opened(tmp_path, *using(server), "actor_rollout_ref.actor.optim.lr=1e-7") as session:
        learn(session)
        with (
            mock.patch.object(VllmServer, "load_weights", load),
            pytest.raises(RagenError, match=f"{server.url} did not take the weights: it {message}"),
        ):
            learn(session)


def test_an_adapter_that_is_partly_ignored_stops_the_run_before_its_first_step(server, tmp_path):
    def load(client, adapter, load=VllmServer.load_adapter):
        file = Path(adapter.path, "adapter_model.safetensors")
        save_file({name: own * ("k_proj" not in name) for name, own in load_file(file).items()}, file)
        load(client, adapter)

    with (
        mock.patch.object(VllmServer, "load_adapter", load),
        pytest.raises(RagenError, match=r"did not take the adapter: it ignores self_attn.k_proj\. "),
        opened(tmp_path, *using(server), "lora.rank=4"),
    ):
        pass
    assert len(models_of(server)) == 1


def test_a_server_that_begins_to_ignore_adapters_stops_the_run(server, tmp_path):
    with opened(tmp_path, *using(server), "lora.rank=4", "actor_rollout_ref.actor.optim.lr=0") as session:
        learn(session)
        [first, _] = sorted(session.workers.backend.folder.glob("adapter-*"), key=os.path.getmtime)
        load = VllmServer.load_adapter
        with (
            mock.patch.object(VllmServer, "load_adapter", lambda own, new: load(own, new._replace(path=str(first)))),
            pytest.raises(RagenError, match="did not take the adapter"),
        ):
            learn(session)


def test_a_run_with_lag_resumes_and_keeps_the_key_to_itself(server, tmp_path):
    settings = [*SMALL_RUN, *SETTINGS, *using(server), f"trainer.local_log_dir={tmp_path}", "trainer.max_lag=1"]
    for steps in (2, 4):
        result = ragen.train("tiny", [*settings, "trainer.experiment_name=a", f"trainer.total_training_steps={steps}"])
        assert result.metrics["rollout/logprob_gap_max"] < 1e-4
    files = [file for file in tmp_path.rglob("*") if file.is_file()]
    assert not [file for file in files if KEY.encode() in file.read_bytes() or ".vllm" in str(file)]


def test_evaluation_samples_from_what_the_server_holds_and_says_so(server, tmp_path, capsys):
    settings = [*SMALL_RUN, *SETTINGS, *using(server), f"output.dir={tmp_path}"]
    first, second = (ragen.evaluate("tiny", [*settings, f"trainer.seed={seed}", GREEDY]) for seed in (1, 2))
    assert first["val-env/FrozenLake/num_actions"] == second["val-env/FrozenLake/num_actions"] > 0
    assert f"Replies come from {server.model}" in capsys.readouterr().err


def test_an_adapter_on_another_base_model_is_reported(server, tmp_path, capsys):
    settings = [*SMALL_RUN, *SETTINGS, *using(server), f"trainer.local_log_dir={tmp_path}", "lora.rank=4"]
    ragen.train("tiny", [*settings, "trainer.total_training_steps=1", "trainer.seed=7"])
    assert "probably holds another model" in " ".join("".join(capsys.readouterr()).split())


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("actor_rollout_ref.rollout.max_model_len=600", "--max-model-len 600, because it takes 512"),
        ("lora.rank=16", "large enough --max-lora-rank"),
    ],
)
def test_a_server_that_does_not_suit_the_run_is_refused(server, tmp_path, override, message):
    with pytest.raises(ConfigError, match=message), opened(tmp_path, *using(server), override):
        pass


def test_the_routes_around_an_nccl_transfer_answer_and_a_server_without_one_is_told_apart(server):
    with contextlib.closing(VllmServer(server.url, 1, None)) as client:
        client.pause()
        assert httpx2.get(f"{server.url}/is_paused").json() == {"is_paused": True}
        client.resume()
        assert client.world_size() == 1 and not client.has_route("/no_such_route")
        with pytest.raises(ConfigError, match="Start it with --weight-transfer-config"):
            client.check_transfer()
        client.end_transfers()


def test_a_wrong_key_is_named(server, tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", "wrong")
    with pytest.raises(ConfigError, match="Set VLLM_API_KEY"), opened(tmp_path, *using(server)):
        pass


def test_a_server_that_dies_is_named(server, tmp_path):
    with opened(tmp_path, *using(server)) as session:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()
        with pytest.raises(WorkerDied, match=f"{server.url} gave no answer"):
            generate(session, requests(Sampling(3)))
    no_wait = "actor_rollout_ref.rollout.server_wait_s=0"
    with pytest.raises(ConfigError, match="Start it, or correct"), opened(tmp_path, *using(server), no_wait):
        pass


@pytest.mark.gpu
class TestByNccl(Updates):
    tolerance = 0.15

    @pytest.fixture(scope="class")
    @classmethod
    def session(cls, tmp_path_factory):
        if torch.cuda.device_count() < 2:
            pytest.skip("needs 2 CUDA devices")
        flags = ["--dtype", "bfloat16", "--weight-transfer-config", '{"backend": "nccl"}']
        nccl = "trainer.device=cuda", "actor_rollout_ref.rollout.weight_transfer=nccl"
        with (
            serving(tmp_path_factory.mktemp("served"), flags, CUDA_VISIBLE_DEVICES="1") as server,
            opened(tmp_path_factory.mktemp("run"), *using(server), *nccl) as own,
        ):
            yield own
