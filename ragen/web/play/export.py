"""A game as chats for supervised fine-tuning: its own seat's replies, each under the prompt of a rollout."""

from typing import Any

from ragen.data_export.records import transcripts_of
from ragen.llm_agent.context.chat import unmarked
from ragen.web.play.match import Match


def chats_of(match: Match, name: str) -> list[dict[str, Any]]:
    """One for a history that only grows. Under a window, or without history, each turn has its own."""
    setup, summary = match.setup, match.summary()
    about = {"game": name, "tag": setup.tag, "seed": match.own.episode.seed, "split": setup.split}
    about |= {"seat": setup.seat or None, "player": setup.player, "outcome": summary.outcome, "reward": summary.reward}
    return [
        {
            "messages": [message | {"content": unmarked(message["content"])} for message in transcript.messages],
            "last_replies": transcript.replies,
            **about,
        }
        for transcript in transcripts_of(match.own, match.contexts, with_tokens=False)
    ]
