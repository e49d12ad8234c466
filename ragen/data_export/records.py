"""A group as Atropos has it: lists with one entry for each sequence. docs/data-export.md describes the keys."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ragen.data_export.transcripts import Transcript
from ragen.llm_agent.tools.syntax import ToolSyntax
from ragen.llm_agent.tools.toolbox import Toolbox
from ragen.seeds import derive_seed
from ragen.settings.schema import Config

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

    from ragen.llm_agent.ctx_manager import ContextManager

Record = dict[str, Any]

OURS = "ragen"
"""The key of what a file's line says beyond Atropos's format."""


def scored_group(transcripts: Sequence[Transcript], scores: Sequence[float], config: Config) -> Record:
    record: Record = {"scores": list(scores), "messages": [transcript.messages for transcript in transcripts]}
    if transcripts[0].tokens:
        record["tokens"] = [transcript.tokens for transcript in transcripts]
        record["masks"] = [transcript.masks for transcript in transcripts]
        record["inference_logprobs"] = [transcript.logprobs for transcript in transcripts]
        rollout = config.actor_rollout_ref.rollout
        record["generation_params"] = {name: getattr(rollout, name) for name in ("temperature", "top_p", "top_k")}
    return record


def fingerprint(tokenizer: "PreTrainedTokenizerBase") -> str:
    """Equal for two tokenizers whose vocabularies and chat templates agree."""
    return f"{derive_seed(json.dumps([tokenizer.get_vocab(), tokenizer.chat_template], sort_keys=True)):016x}"


def tools_beside_messages(tag: str, contexts: "ContextManager") -> list[Any] | None:
    """The schemas that the chat template was given. Other templates have them in the system message."""
    config = contexts.config
    if not (schemas := Toolbox(config, tag).schemas):
        return None
    return schemas if ToolSyntax(contexts.chat, schemas, config.ctx_manager.prompts.tools).for_template else None
