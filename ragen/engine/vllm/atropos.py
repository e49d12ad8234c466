"""Spans on the vLLM server that Atropos's trainer comes with, which has the route /generate in place of /v1."""

from typing import Any

from ragen.engine.vllm.spans import Drawn, Span


def generate_body(span: Span) -> dict[str, Any]:
    """The route gives these to vLLM unchecked.

    It fails to write a log-prob of minus infinity, so only the drawn token's is asked for. Only RAGEN's own training
    would need the others.
    """
    body: dict[str, Any] = span.parameters | {"logprobs": 0}
    # JSON makes text of a bias's token ids, and the route leaves them so. Below `min_tokens`, vLLM bans stop tokens.
    if banned := body.pop("logit_bias", None):
        body |= {"stop_token_ids": list(banned), "min_tokens": body["max_tokens"]}
    return body | {"prompt": {"prompt_token_ids": span.prompt, "cache_salt": span.cache_salt}}


def drawn_in(answer: Any) -> list[Drawn]:
    """The answer has a list for each of its outputs, and there each token's log-probs are a list of one mapping."""
    [tokens], [rows] = answer["token_ids"], answer["logprobs"]
    logprobs = [row[str(token)] for token, [row] in zip(tokens, rows, strict=True)]
    return [Drawn(token, logprob, {token: logprob}) for token, logprob in zip(tokens, logprobs, strict=True)]
