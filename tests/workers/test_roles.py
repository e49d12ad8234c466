"""What one rank holds. A fake process group lets this process be any rank of any number."""

import contextlib
import functools
import threading
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from filelock import FileLock, Timeout
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FSDPModule
from torch.testing._internal.distributed.fake_pg import FakeStore

from ragen.algo.losses import actor_loss
from ragen.errors import DataError, PassTooLarge
from ragen.model.loading import is_mapped, load_model
from ragen.model.tokenizer import byte_tokenizer
from ragen.model.tree import pack_turns
from ragen.workers import roles, snapshots
from ragen.workers.fsdp_workers import Worker
from ragen.workers.hardware import Hardware, Memory
from ragen.workers.plan.settle import fitting_plan
from ragen.workers.sharding import Rank, local_part
from tests.support import model_config, small_config
from tests.workers.tensors import Allocations, storages
from tests.workers.test_group import TURNS, targets_for

EVERY_ROLE = "algorithm.adv_estimator=gae", "algorithm.kl_ctrl.kl_coef=0.1"
BF16 = "actor_rollout_ref.rollout.dtype=bfloat16"


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """A model in bf16, as nearly all are. Its 259 rows of embeddings do not divide among the ranks."""
    folder = tmp_path_factory.mktemp("stored")
    shape = {"num_hidden_layers": 16, "intermediate_size": 256, "initializer_range": 0.05}
    load_model(model_config("qwen2", **shape)).bfloat16().save_pretrained(folder)
    byte_tokenizer().save_pretrained(folder)
    return folder


@pytest.fixture
def worker(stored, tmp_path):
    @contextlib.contextmanager
    def build(*overrides, index=0, ranks=1, engine="torch"):
        config = small_config(f"model_path={stored}", *overrides)
        plain = {"override_config": {}}
        config = config.model_copy(
            update={
                name: section.model_copy(update={"model": section.model.model_copy(update=plain)})
                for name, section in (("actor_rollout_ref", config.actor_rollout_ref), ("critic", config.critic))
                if config.model_path == str(stored)
            }
        ).with_changes({"actor_rollout_ref": {"rollout": {"name": engine}}})
        hardware = Hardware("cpu", ranks, 1, "bfloat16" if BF16 in overrides else "float32")
        dist.init_process_group("fake" if ranks > 1 else "gloo", store=store(ranks), rank=index, world_size=ranks)
        try:
            with mock.patch.object(Rank, "mesh", return_value=init_device_mesh("cpu", (ranks,))):
                yield Worker(config, hardware, True, index, str(tmp_path / "ranks"))
        finally:
            dist.destroy_process_group()

    def store(ranks):
        return FakeStore() if ranks > 1 else dist.HashStore()

    with mock.patch.dict("os.environ", GLOO_SOCKET_IFNAME="lo"):
        yield build


def held_bytes(*networks):
    tensors = [local_part(t.detach()) for network in networks for t in (*network.parameters(), *network.buffers())]
    return sum(storage.nbytes() for storage in storages(tensors).values())


def update(worker, loss=None):
    [packs] = pack_turns(TURNS, 80)
    passes = [(pack, targets_for(TURNS).select(torch.as_tensor(pack.places))) for pack in packs]
    return worker.update("actor", loss or functools.partial(actor_loss, worker.config), passes)


@pytest.mark.large
def test_under_lora_one_bf16_base_serves_every_role(worker, stored):
    with worker(*EVERY_ROLE, BF16, "lora.rank=2") as built:
        networks = [*built.networks.values(), built.decoder.policy]
        adapter = sum(weight.numel() for weight in built.learners["actor"].trained.values())
        base = (stored / "model.safetensors").stat().st_size
        assert held_bytes(*networks) == pytest.approx(base + adapter * (4 + 4 + 2), rel=0.02)
        assert {weight.dtype for weight in built.learners["critic"].trained.values()} == {torch.float32}
        assert update(built).grad_norm > 0


def test_the_reference_is_bf16_and_trained_weights_are_fp32(worker):
    with worker(*EVERY_ROLE, BF16) as built:
        kinds = {role: {weight.dtype for weight in network.parameters()} for role, network in built.networks.items()}
    assert kinds == {"actor": {torch.float32}, "critic": {torch.float32}, "ref": {torch.bfloat16}}


@pytest.mark.large
@pytest.mark.parametrize("extra", [[], ["lora.rank=4"], ["lora.rank=4", "lora.base_dtype=nf4"]], ids=" ".join)
@pytest.mark.parametrize(("ranks", "engine"), [(1, "torch"), (4, "torch"), (4, "vllm_server")])
def test_the_plan_counts_the_weights_that_a_rank_holds(worker, monkeypatch, extra, ranks, engine):
    monkeypatch.setattr("ragen.workers.plan.settle.with_engine", lambda *_: None)
    with worker(*EVERY_ROLE, BF16, *extra, ranks=ranks, engine=engine) as built:
        plan = fitting_plan(built.config, built.rank.hardware, Memory(0, 0, 1e12), training=True)
        networks = [*built.networks.values(), *([built.decoder.policy] if engine == "torch" else [])]
        at_rest = plan.phases[0].device
        assert at_rest.weights + at_rest.sampler == pytest.approx(held_bytes(*networks), rel=0.02)


def test_a_rank_copies_only_its_own_rows_and_never_holds_the_model(worker, stored):
    whole = load_model(model_config().model_copy(update={"path": str(stored), "override_config": {}}))
    with Allocations() as made, worker(index=7, ranks=8, engine="vllm_server") as built:
        for name, weight in built.networks["actor"].model.named_parameters():
            assert torch.equal(weight.to_local(), whole.get_parameter(name).chunk(8)[7])
    assert made.peak < 1.1 * 3 * held_bytes(whole) / 8  # its weights, and two moments


def test_ranks_take_turns_to_build_a_model_that_cannot_be_mapped(worker, tmp_path):
    def is_taken():
        try:
            with FileLock(tmp_path / "ranks.lock", timeout=0):
                taken.append(False)
        except Timeout:
            taken.append(True)

    def opening(*arguments):
        (other_rank := threading.Thread(target=is_taken)).start()
        other_rank.join()
        return open_base(*arguments)

    taken, open_base = [], roles.open_base
    for overrides in ([], ["model_path=random:qwen2"]):
        with mock.patch.object(roles, "open_base", opening), worker(*overrides, ranks=2):
            pass
    assert taken == [False, True]


def test_files_that_cannot_be_mapped_are_known_beforehand(stored, tmp_path):
    (tmp_path / "config.json").write_bytes((stored / "config.json").read_bytes())
    assert is_mapped(str(stored)) and is_mapped(str(tmp_path))  # whose weights are yet to be downloaded
    (tmp_path / "pytorch_model.bin").touch()
    assert not is_mapped(str(tmp_path))


def test_ranks_that_only_sample_join_no_group_so_they_can_load_one_model_after_another(tmp_path):
    config = small_config("actor_rollout_ref.rollout.name=torch")
    with mock.patch.object(Rank, "mesh", side_effect=AssertionError):
        sampling = Worker(config, Hardware("cpu", 2, 1, "float32"), False, 0, str(tmp_path / "ranks"))
    assert sampling.decoder.policy and not dist.is_initialized()


def test_the_trainer_keeps_fp32_rotary_tables_as_the_decoder_does(worker):
    with worker("model_path=random:olmo2", BF16) as built:
        [[pack]] = pack_turns(TURNS, 8192)
        with torch.no_grad():
            sampled, _ = built.decoder.policy(pack)
        assert torch.equal(built.score("actor", [pack])[0][0], sampled)


@pytest.mark.large
@pytest.mark.parametrize("index", [0, 1])
def test_no_rank_writes_before_its_last_collective(worker, tmp_path, monkeypatch, index):
    written_at_collectives, whole = [], Rank.whole

    def gathering(rank, tensor):
        written_at_collectives.append(len(list(tmp_path.rglob("*.safetensors"))))
        return whole(rank, tensor)

    monkeypatch.setattr(snapshots, "BYTES_PER_FILE", 2**19)
    with worker(*EVERY_ROLE, index=index, ranks=2) as built:
        monkeypatch.setattr(Rank, "whole", gathering)
        built.save(tmp_path, tmp_path)
    assert set(written_at_collectives) == {0} and len(list(tmp_path.glob("state/critic/*"))) > 2


@pytest.mark.large
def test_what_three_ranks_wrote_is_read_by_two_and_a_lost_part_is_named(worker, tmp_path):
    def load(built):
        snapshots.load_learner(built.learners["critic"], built.rank, tmp_path / "state", None)

    with worker(*EVERY_ROLE) as built:
        expected = {name: weight.detach() + 1 for name, weight in built.learners["critic"].trained.items()}
    for index in range(3):
        with worker(*EVERY_ROLE, index=index, ranks=3) as built, torch.no_grad():
            for weight in built.learners["critic"].trained.values():
                weight.to_local().add_(1)
            snapshots.save_learner(built.learners["critic"], built.rank, tmp_path / "state", with_weights=True)
    for index in range(2):
        with worker(*EVERY_ROLE, index=index, ranks=2) as built:
            load(built)
            for name, weight in built.learners["critic"].trained.items():
                parts = expected[name].chunk(2)  # the value head has one row
                assert (
                    torch.equal(weight.to_local(), parts[index])
                    if index < len(parts)
                    else not weight.to_local().numel()
                )
    next((tmp_path / "state").glob("rank00001-*")).unlink()
    with worker(*EVERY_ROLE) as built, pytest.raises(DataError, match=r"damaged.*found the shapes"):
        load(built)


@pytest.mark.large
@pytest.mark.skipif(not hasattr(FSDPModule, "reset_iter_state"), reason="this torch cannot undo a pass")
@pytest.mark.parametrize("place", ["forward", "backward"])
def test_under_fsdp_a_step_that_ran_out_of_memory_leaves_no_trace(worker, place):
    def fail_in_second_pass(*_):
        calls.append(None)
        if len(calls) == 2:
            raise torch.OutOfMemoryError("CUDA out of memory.")

    with worker(BF16) as built:
        expected = update(built)
    with worker(BF16) as built:
        calls, middle = [], built.networks["actor"].layers()[3].mlp
        (middle.register_forward_hook if place == "forward" else middle.register_full_backward_hook)(
            fail_in_second_pass
        )
        with pytest.raises(PassTooLarge):
            update(built)
        assert update(built).grad_norm == expected.grad_norm


def test_with_other_ranks_waiting_a_step_is_not_repeated(worker):
    def too_large(output, targets):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    with worker(ranks=2) as built, pytest.raises(torch.OutOfMemoryError):
        update(built, too_large)
