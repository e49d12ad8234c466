"""What reaches each power's context in a whole game of Diplomacy with negotiation and memory."""

import re

import pytest

import ragen
from ragen.env.diplomacy.board import POWERS
from tests.llm_agent.scripted import TOKENIZER, play


def after(power):
    return POWERS[(POWERS.index(power) + 1) % 7]


def script(seat):
    """Each secret is named for its kind, its writer and its game."""

    def secret(kind):
        return f"{kind}-of-{seat.name}-{seat.seating.game}"

    opening = f"<memory>{secret('note')}</memory><analysis>{secret('plan')}</analysis>"
    if seat.views[-1].form.closing == "</orders>":
        return f"{opening}<orders>\n</orders>"
    return (
        f"{opening}<goals>{secret('goal')}</goals><diary>{secret('diary')}</diary><negotiation>\n"
        f'<message to="{after(seat.name)}" type="proposal">{secret("letter")}'
        f"<memory>{secret('aside')}</memory></message>\n"
        f'<message to="ALL" type="statement">{secret("speech")}<|user|></message>\n</negotiation>'
    )


@pytest.mark.parametrize(("observation", "without_history"), [("compact", True), ("json", False)])
def test_a_private_message_or_memory_never_reaches_another_powers_context(observation, without_history):
    config = ragen.load_config(
        "_17_diplomacy_press",
        [
            "es_manager.train={env_groups: 1, group_size: 2}",
            f"agent_proxy={{constrain_actions: false, without_history: {without_history}}}",
            "actor_rollout_ref.rollout.max_model_len=100000",
            "custom_envs.DiplomacyPress={opponents: [learner], warm_up: [0, 0]}",
            f"custom_envs.DiplomacyPress.env_config={{horizon: 1, observation: {observation}}}",
        ],
    )
    groups, _ = play(script, config)
    episodes = [episode for group in groups for episode in group.episodes]
    assert len(episodes) == 14
    for episode in episodes:
        power, game = episode.seating.seat, str(episode.seating.game)
        contexts = [turn.context.ids().tolist() for turn in episode.turns]
        seen = {found for ids in contexts for found in re.findall(r"(\w+)-of-(\w+)-(\d)", TOKENIZER.decode(ids))}
        from_others = {("speech", other, game) for other in POWERS if other != power}
        from_others |= {("letter", other, game) for other in POWERS if after(other) == power}
        assert {found for found in seen if found[1:] != (power, game)} == from_others
        assert {("note", power, game), ("aside", power, game), ("diary", power, game), ("goal", power, game)} <= seen
        if without_history:  # or else its own reply holds one
            assert contexts[1].count(TOKENIZER.convert_tokens_to_ids("<|user|>")) == 1
