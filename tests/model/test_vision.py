import random

import pytest
import torch
from safetensors.torch import load_file

from ragen.engine.decoder import Decoder
from ragen.engine.interface import Request, Sampling
from ragen.errors import ConfigError
from ragen.images import as_image
from ragen.model.loading import CPU, critic_on, load_model, load_policy
from ragen.model.processor import image_processor
from ragen.model.saving import save_model
from ragen.model.shape import shape_of
from ragen.model.slices import learning_passes, score_pack
from ragen.model.tokenizer import load_tokenizer
from ragen.model.tree import pack_turns
from ragen.model.vision import tower_of
from ragen.rollout import Context, Reply, Turn, as_ids
from tests.vision_models import FAMILIES, SEEING, noise, plain_logprobs, saved_vision_model, whole_model

IMAGES = [as_image(noise(0)), as_image(noise(1)), as_image(noise(2, 32, 64))]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    known = {}

    def model(family):
        if family not in known:
            known[family] = saved_vision_model(family, tmp_path_factory.mktemp(family))
        return known[family]

    return model


def context_of(model, parts):
    """A number is a token, and anything else an image."""
    processor = image_processor(model.path, "{}")
    ids = [part if isinstance(part, int) else processor.placeholder for part in parts]
    ids, spans = processor.expand(as_ids(ids), [part for part in parts if not isinstance(part, int)])
    return Context.of(ids, images=spans)


def turns_of(model):
    """Histories that share images, differ only in one, repeat one, or have none."""
    rng, (first, second, tall), turns = random.Random(0), IMAGES, []
    for parts in ([first], [second], [first, 7, 8, tall], [first, 7, 8, second, 9, first], [second, 7, 8, tall], []):
        for _ in range(2):
            reply = Reply()
            for _ in range(3):
                reply.append(rng.randrange(5, 8))
            turns.append(Turn(context_of(model, [1, 2, 3, *parts, 4]), reply))
    return turns


@pytest.mark.parametrize("budget", [1000, 13])
@pytest.mark.parametrize("family", SEEING)
def test_a_tree_with_images_has_the_log_probs_and_gradients_of_the_whole_model(saved, family, budget):
    model = saved(family)
    policy, whole, turns = load_policy(model), whole_model(model.path), turns_of(model)
    assert policy.flat_reason is None
    expected = torch.cat([plain_logprobs(whole, model.path, turn) for turn in turns])
    weights = torch.linspace(-1, 1, len(expected))
    (expected @ weights).backward()
    [packs] = pack_turns(turns, budget)
    for pack in packs:
        with torch.no_grad():
            torch.testing.assert_close(score_pack(policy, pack)[0], expected[pack.places], atol=1e-4, rtol=0)
        for output, entries, _ in learning_passes(policy, pack):
            (output[0] @ weights[pack.places[entries]]).backward()
    theirs = dict(whole.get_decoder().named_parameters())
    for name, weight in policy.backbone.get_decoder().named_parameters():
        torch.testing.assert_close(weight.grad, theirs[name].grad, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("family", SEEING)
def test_the_engine_samples_what_the_whole_model_would_and_each_image_is_encoded_once(family, tmp_path):
    model = saved_vision_model(family, tmp_path)
    policy, contexts = load_policy(model), [turn.context for turn in turns_of(model)]
    decoder = Decoder(policy, load_tokenizer(model), cache_bytes=1e8, tokens_per_pass=11)
    asked = [Request(own.ids(), Sampling(4, top_k=-1), n, images=own.images) for n, own in enumerate(contexts)]
    replies = decoder.generate(dict(enumerate(asked)))
    turns = [Turn(context, replies[number]) for number, context in enumerate(contexts)]
    whole, placeholder = whole_model(model.path), contexts[0].images[0].placeholder
    with torch.no_grad():
        for turn in (turn for turn in turns if placeholder not in turn.reply.tokens):
            assert turn.reply.logprobs == pytest.approx(plain_logprobs(whole, model.path, turn).tolist(), abs=1e-4)
        [[pack]] = pack_turns(turns, 1000)
        score_pack(policy, pack)
        score_pack(critic_on(policy, model, 0), pack)
    assert tower_of(policy.folder, CPU, torch.float32).images_encoded == len(IMAGES)


def test_an_image_is_a_node_that_its_turns_share(saved):
    model, reply = saved("qwen3_vl"), Reply([5], [0.0], [True], [None])
    first, again, other = (Turn(context_of(model, [1, image, 2]), reply) for image in (IMAGES[0], *IMAGES[:2]))
    assert first.context.ids().tolist() == other.context.ids().tolist() and first.context.key() != other.context.key()
    [[pack]] = pack_turns([first, again, other], 100)
    assert len(pack.tree) == 1 + 2 * (6 + 1) and pack.tree.tokens.min() >= 0  # 48 x 32 pixels are 3 x 2 tokens


@pytest.mark.parametrize("family", FAMILIES)
def test_a_trained_model_is_saved_whole(saved, family, tmp_path):
    model = saved(family)
    trained = load_model(model)
    trained.get_decoder().norm.weight.data += 1
    save_model(trained, tmp_path)
    before, after = (load_file(f"{folder}/model.safetensors") for folder in (model.path, tmp_path))
    assert before.keys() == after.keys() and type(whole_model(tmp_path)) is type(whole_model(model.path))
    [changed] = [name for name in before if not torch.equal(before[name], after[name])]
    assert changed.endswith("model.norm.weight") and (tmp_path / "preprocessor_config.json").is_file()


@pytest.mark.parametrize("family", FAMILIES)
def test_the_plan_counts_each_weight_of_a_checkpoint_once(saved, family):
    model = saved(family)
    shape = shape_of(model)
    assert shape.parameters + shape.tower == sum(weight.numel() for weight in whole_model(model.path).parameters())


def test_a_model_whose_image_tokens_see_ahead_is_refused_an_image(saved):
    model = saved("gemma3")
    [[pack]] = pack_turns([Turn(context_of(model, [1, IMAGES[0], 2]), Reply([5], [0.0], [True], [None]))], 100)
    with pytest.raises(ConfigError, match="attends to images in a way of its own"):
        score_pack(load_policy(model), pack)


def test_a_misspelt_option_of_the_processor_is_refused(saved):
    with pytest.raises(ConfigError, match=r"processor_kwargs\.split is no option.*do_image_splitting"):
        image_processor(saved("smolvlm").path, '{"split": false}')
