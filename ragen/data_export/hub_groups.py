"""Turns a task's episodes into groups that a hub can batch: always `group_size` sequences, one from each episode."""

from ragen.algo.rewards import tied_scores
from ragen.data_export.batches import Played
from ragen.data_export.records import Record, scored_group
from ragen.settings.schema import Config

REMEDIES = {
    "incomplete": "An episode of each failed, or sampled no token. See the warnings above.",
    "equal_scores": "Try other tasks or a larger es_manager.train.group_size, or set serve.keep_equal_scores=true.",
    "too_long": "Raise the trainer's max_token_len, or shorten the episodes, as with agent_proxy.max_context_window.",
}
"""By the reason for dropping a task's group."""


def reason_to_drop(played: Played, config: Config, max_tokens: int) -> str | None:
    trainable = [[piece for piece in pieces if piece.is_trainable] for pieces in played.transcripts]
    if sum(map(bool, trainable)) < config.es_manager.train.group_size:
        return "incomplete"
    if len(set(tied_scores(played.group))) == 1 and not config.serve.keep_equal_scores:
        return "equal_scores"
    if any(len(piece.tokens) > max_tokens for pieces in trainable for piece in pieces):
        return "too_long"
    return None


def hub_groups(played: Played, config: Config) -> list[Record]:
    """As many groups as an episode has sequences at most. An episode with fewer starts over.

    So every turn is sent, and each group has the scores of all the episodes, which a trainer's baseline is made of.
    """
    trainable = [[piece for piece in pieces if piece.is_trainable] for pieces in played.transcripts]
    scores = tied_scores(played.group)
    return [
        scored_group([pieces[number % len(pieces)] for pieces in trainable], scores, config)
        for number in range(max(map(len, trainable)))
    ]
