"""Says so when the engine's log-probs leave the trainer's at the same weights, and names the likely cause."""

import logging
from collections.abc import Mapping
from dataclasses import replace

from torch import Tensor

from ragen.algo.batch import sampler_logprobs
from ragen.engine.interface import Request, RequestFailed
from ragen.llm_agent.agent_proxy import LLMAgentProxy
from ragen.llm_agent.event_loop import all_or_none
from ragen.rollout import Context, Turn
from ragen.runtime.metrics import Metrics
from ragen.runtime.session import Session
from ragen.settings.schema import Config
from ragen.tracking.thresholds import ROUNDING_GAP

log = logging.getLogger(__name__)

_KEY = "actor_rollout_ref.rollout"


class DriftMonitor:
    """Warns at the first gap, and again each time that it has doubled."""

    def __init__(self, config: Config, dtype: str) -> None:
        """`config` names the engine itself, not `auto`."""
        self._rollout = config.actor_rollout_ref.rollout
        self._rounding = self._limit = ROUNDING_GAP[dtype]
        self._has_agreed = False

    def observe(self, step: int, metrics: Mapping[str, float]) -> None:
        gap = metrics.get("rollout/logprob_gap_mean")
        if gap is None or gap <= self._limit:
            self._has_agreed |= gap is not None and gap <= self._rounding
            return
        log.warning(
            "Step %d: the engine's log-probs differ from the trainer's by %.2g a token, so the gradient is biased. %s",
            step,
            gap,
            self._new_cause() if self._has_agreed else self._lasting_cause(gap),
        )
        self._limit = 2 * gap

    def _new_cause(self) -> str:
        """Each update is checked as it is published, so the weights that were sent have arrived."""
        if self._rollout.name == "vllm_server":
            return "They agreed before. Check that the server has not restarted, and that no other run publishes to it."
        return f"They agreed before, so the logits have probably outgrown their precision. {self._in_fp32()}"

    def _lasting_cause(self, gap: float) -> str:
        if self._rollout.name == "vllm_server" and gap <= ROUNDING_GAP["bfloat16"]:
            return f"The server probably computes in another precision. Give it the --dtype of {_KEY}.dtype."
        if self._rollout.name == "vllm_server":
            return "They never agreed, so the server probably holds another model, or a quantised one."
        if self._rollout.name == "vllm" and self._rollout.engine_kwargs:
            return f"They never agreed, so {_KEY}.engine_kwargs probably changes the model, as quantising does."
        if self._rollout.name == "vllm":
            return f"They never agreed, so vLLM probably computes this architecture differently. Try {_KEY}.name=torch."
        return f"They never agreed, so the model is probably sensitive to rounding, as experts are. {self._in_fp32()}"

    @staticmethod
    def _in_fp32() -> str:
        return f"Try {_KEY}.dtype=float32, or correct for it with actor_rollout_ref.actor.tis_imp_ratio_cap."


PROBE_TOKENS = 16
_FORCED_BY_GRAMMAR = 48
"""Room for the tokens that a grammar forces before its first choice, such as the opening of a call."""


def record_logprob_gap(trainer_logprobs: Tensor, sampler_logprobs: Tensor, metrics: Metrics) -> None:
    """Both must come from the same weights."""
    gap = (trainer_logprobs - sampler_logprobs).abs()
    metrics.add("rollout", {"logprob_gap_max": float(gap.max()), "logprob_gap_mean": float(gap.mean())})


def probe_logprob_gap(session: Session, metrics: Metrics) -> None:
    """Measure the gap on a few new replies, for a batch whose own all come from older weights.

    On those, the gap would measure the updates since, and so hide an engine that has gone wrong.
    """
    with metrics.timed("probe"):
        if turns := _probe(session.proxy):
            record_logprob_gap(session.workers.score("actor", turns)[0], sampler_logprobs(turns), metrics)


def _probe(proxy: LLMAgentProxy) -> list[Turn]:
    """Recent requests of training, asked again: so with its prompts, its sampling, its constraints and its grammars."""

    async def ask(request: Request) -> Turn | None:
        room = PROBE_TOKENS + (request.constraint.longest if request.constraint else 0)
        room += _FORCED_BY_GRAMMAR if request.grammar else 0
        sampling = replace(request.sampling, max_tokens=min(room, request.sampling.max_tokens))
        proxy.engine.join(1)
        try:
            reply = await proxy.engine.generate(replace(request, sampling=sampling))
            return Turn(Context.of(request.context, images=request.images), reply)
        except RequestFailed:
            return None
        finally:
            proxy.engine.leave()

    turns = proxy.run(all_or_none(map(ask, proxy.sample_requests.copy().values())))
    return [turn for turn in turns if turn and turn.num_sampled]
