"""A few short replies from the present weights, for comparing sampler and trainer when a batch has none."""

from dataclasses import replace

from ragen.engine.interface import Request, RequestFailed
from ragen.llm_agent.agent_proxy import LLMAgentProxy
from ragen.llm_agent.event_loop import all_or_none
from ragen.rollout import Context, Turn

PROBE_TOKENS = 16


def probe(proxy: LLMAgentProxy) -> list[Turn]:
    """Recent requests of training, asked again: so with its prompts, its sampling and its constraints."""

    async def ask(request: Request) -> Turn | None:
        room = PROBE_TOKENS + (request.constraint.longest if request.constraint else 0)
        sampling = replace(request.sampling, max_tokens=min(room, request.sampling.max_tokens))
        proxy.engine.join(1)
        try:
            return Turn(Context.of(request.context), await proxy.engine.generate(replace(request, sampling=sampling)))
        except RequestFailed:
            return None
        finally:
            proxy.engine.leave()

    turns = proxy.run(all_or_none(map(ask, proxy.sample_requests.copy().values())))
    return [turn for turn in turns if turn and turn.num_sampled]
