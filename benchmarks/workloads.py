"""The model and the prompts that RAGEN and its peers are timed on."""

import random
import re
from dataclasses import dataclass

from transformers import PreTrainedTokenizerBase

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@dataclass(frozen=True)
class Workload:
    """The shape of one training step. Token counts are exact."""

    name: str
    num_prompts: int
    prompt_tokens: int
    replies_per_prompt: int
    reply_tokens: int


WORKLOADS = {
    "W1": Workload("W1", num_prompts=4, prompt_tokens=250, replies_per_prompt=16, reply_tokens=32),
    "W3": Workload("W3", num_prompts=32, prompt_tokens=64, replies_per_prompt=2, reply_tokens=64),
}


def prompts(workload: Workload, tokenizer: PreTrainedTokenizerBase, step: int) -> list[str]:
    """Seeded texts of random words that encode, without special tokens, to exactly `workload.prompt_tokens`.

    No two start with the same token, within a step or across steps (until the vocabulary's words run out), so a
    prefix cache can share only between the replies to one prompt.
    """
    words = _one_token_words(tokenizer)
    random.Random(workload.name).shuffle(words)
    rng = random.Random(f"{workload.name}/{step}")
    texts = []
    for index in range(step * workload.num_prompts, (step + 1) * workload.num_prompts):
        text = words[index % len(words)] + "".join(rng.choices(words, k=workload.prompt_tokens - 1))
        length = len(tokenizer.encode(text, add_special_tokens=False))
        if length != workload.prompt_tokens:
            raise ValueError(
                f"A prompt of {workload.name} encodes to {length} tokens, not {workload.prompt_tokens}: "
                f"use a tokenizer that splits at spaces, such as that of {MODEL}."
            )
        texts.append(text)
    return texts


def _one_token_words(tokenizer: PreTrainedTokenizerBase) -> list[str]:
    """Lower-case words with their leading space, which keeps them from merging with their neighbours."""
    pieces = tokenizer.batch_decode([[token] for token in range(len(tokenizer))])
    words = [piece for piece in pieces if re.fullmatch(r" [a-z]{3,}", piece)]
    encoded = tokenizer(words, add_special_tokens=False)["input_ids"]
    return [word for word, tokens in zip(words, encoded, strict=True) if len(tokens) == 1]
