import functools

import pytest

from ragen.engine.decoder_pool import DecoderLimits, DecoderPool
from ragen.engine.interface import Request, Sampling
from ragen.engine.policy_registry import OpponentRequest
from ragen.errors import ConfigError, RagenError
from ragen.model.players import Player
from ragen.model.source import ModelSource
from ragen.rollout import as_ids
from tests.engine.test_decoder import SLOT_BYTES, TOKENIZER, assert_true_logprobs
from tests.support import model_config, small_policy

LEARNER, BROKEN = 0, 9
policy_of = functools.cache(lambda number: small_policy(seed=number))


def ask(number, length=4, prompt=range(20)):
    """Every player gets the same prompt, so a cache that two of them shared would show."""
    parts = as_ids(list(prompt)), Sampling(length), length
    return (
        Request(*parts)
        if number == LEARNER
        else OpponentRequest(*parts, player=Player(number, ModelSource(model_config())))
    )


def pool_of(max_opponents=2, slots=1000):
    def load(player):
        if player.number == BROKEN:
            raise ConfigError("broken")
        loads.append(player.number)
        return policy_of(player.number)

    loads = []
    return DecoderPool(
        policy_of(LEARNER), load, TOKENIZER, DecoderLimits(slots * SLOT_BYTES, 8192, 256, max_opponents)
    ), loads


@pytest.mark.parametrize("drain", [True, False])
def test_a_batch_may_name_more_players_than_fit(drain):
    (pool, loads), numbers = pool_of(max_opponents=1), [1, 2, LEARNER, 3, 1, 2, LEARNER, 3]
    asked = {key: ask(number, 2 + key) for key, number in enumerate(numbers)}
    replies = pool.generate(asked, drain)
    while len(replies) < len(asked):
        replies |= pool.generate({}, drain)
    for key, number in enumerate(numbers):
        assert_true_logprobs(policy_of(number), {key: asked[key]}, {key: replies[key]})
    assert loads == [1, 2, 3]


def test_a_cancelled_call_stops_at_the_next_layer_and_leaves_nothing_behind():
    (pool, _), looks = pool_of(), iter([False, True])
    with pytest.raises(RagenError, match="cancelled"):
        pool.generate({0: ask(LEARNER), 1: ask(1)}, is_cancelled=lambda: next(looks))
    asked = {2: ask(LEARNER)}
    replies = pool.generate(asked)
    assert replies.keys() == {2}
    assert_true_logprobs(policy_of(LEARNER), asked, replies)


def test_the_least_recently_used_player_goes_and_those_with_a_cache_go_first():
    pool, loads = pool_of()
    for number in (1, 2, 1, LEARNER, 3, 1, 2):
        pool.generate({0: ask(number)})
    assert loads == [1, 2, 3, 2]
    pool.generate({number: ask(number) for number in (3, 1, 2)})
    assert loads[4:] == [3]


def test_all_caches_together_stay_within_the_limit():
    pool, _ = pool_of(max_opponents=3, slots=100)
    held = []
    for number in (LEARNER, 1, 2, 3, LEARNER):
        pool.generate({0: ask(number)})
        stores = [store for decoder in pool._decoders.values() for store in decoder.cache._stores.values()]
        held.append(sum(store.nbytes for store in stores) // SLOT_BYTES)
    assert held == [40, 80, 80, 80, 80]  # a store has twice the slots that its prompt needed


def test_a_stream_of_requests_starves_nobody():
    pool, _ = pool_of()
    answered = list(pool.generate({0: ask(LEARNER, 1), 1: ask(LEARNER, 5)}, drain=False))
    answered += pool.generate({2: ask(1, 3), 3: ask(2, 3), 4: ask(LEARNER, 1)}, drain=False)
    for key in range(5, 8):
        answered += pool.generate({key: ask(LEARNER, 1)}, drain=False)
    assert answered == [0, 1, 2, 3, 4, 5, 6, 7]


def test_while_nobody_else_waits_a_request_joins_the_running_batch():
    pool, _ = pool_of()
    assert list(pool.generate({0: ask(1, 1), 1: ask(1, 9)}, drain=False)) == [0]
    assert list(pool.generate({2: ask(1, 1)}, drain=False)) == [2]


def test_floats_do_not_depend_on_who_was_resident_before_the_rollout():
    def rollout(earlier):
        pool, _ = pool_of()
        pool.generate({number: ask(number) for number in earlier})
        pool.clear()
        turns = [{number: ask(number, prompt=range(size)) for number in (1, 2, 3)} for size in (20, 27, 31)]
        return [[(key, reply.logprobs) for key, reply in pool.generate(turn).items()] for turn in turns]

    assert rollout(earlier=[]) == rollout(earlier=[3, 2])


def test_a_player_that_cannot_be_loaded_leaves_the_pool_usable():
    pool, _ = pool_of()
    with pytest.raises(ConfigError, match="broken"):
        pool.generate({0: ask(BROKEN), 1: ask(1)})
    assert list(pool.generate({2: ask(LEARNER)})) == [2]
