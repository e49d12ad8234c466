"""Answers one episode's chat requests, and records each reply as a `Turn`.

A caller sends its whole history each time, as text. Encoding that again would drift: it writes a call's JSON in its
own way, and the same text can split into other tokens. So each assistant message is looked up among the episode's
earlier replies, and reappears as the ids that were sampled. One that is not found is encoded afresh, which only starts
a new branch of the prefix tree.
"""

import bisect
import itertools
import json
from collections import Counter
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jinja2

from ragen.engine.grammar import Grammar, GrammarError, Thinking
from ragen.engine.interface import Message, Request, RequestFailed, ToolExchange
from ragen.images import ImageSpan, images_in
from ragen.llm_agent.context.chat import TextChat
from ragen.llm_agent.context.chat_template import call_id
from ragen.llm_agent.context.reply_format import as_local
from ragen.llm_agent.ctx_manager import ContextManager
from ragen.llm_agent.endpoint.interface import ChatMessage, ChatRequest, Choice, Completion, ContextTooLong, Refused
from ragen.llm_agent.event_loop import all_or_none
from ragen.llm_agent.task_state import TaskState
from ragen.llm_agent.tools.syntax import ToolSyntax, each_text, read_api_call, spell_api_call
from ragen.rollout import END_THINK, THINK, ApiCall, Context, Ids, Reply, ToolCall, Turn, Usage, as_ids
from ragen.seeds import derive_seed

Generate = Callable[[Request], Coroutine[Any, Any, Reply]]


class _KnownReply(NamedTuple):
    turn: int
    given: ChatMessage
    """As the caller got it."""
    sampled: Message
    """As the chat template gets it, with its ids."""


@dataclass
class _Prompt:
    """A request's history, as the chat template takes it."""

    syntax: ToolSyntax
    messages: list[Message] = field(default_factory=list)
    exchanges: list[ToolExchange] = field(default_factory=list)
    digest: int = 0
    """Of the caller's messages."""
    parent: int | None = None
    since_parent: list[ChatMessage] = field(default_factory=list)


class Conversation:
    """A `ChatModel` for one episode. Calls may overlap, and need not continue one another."""

    def __init__(self, state: TaskState, contexts: ContextManager, generate: Generate, seed: int) -> None:
        self._state, self._contexts, self._generate, self._seed = state, contexts, generate, seed
        self._chat = contexts.chat
        for message in state.row.messages:
            state.episode.images |= images_in(message["content"])
        self._own_texts = {message["content"] for message in state.row.messages if message["role"] != "tool"}
        self._known: dict[tuple[int | None, str], _KnownReply] = {}  # by the history before it or None, and its text
        self._calls: dict[str, ToolCall] = {}  # by id
        self._times_asked = Counter[int]()
        self.last_exchange: tuple[ChatMessage, ...] = ()
        """The messages of the request that was answered last, and its reply."""

    async def complete(self, request: ChatRequest) -> Completion:
        prompt = self._prompt(request)
        first = self._engine_request(request, prompt)
        for message in request.messages:
            if (call := self._calls.get(message.tool_call_id)) and call.result is None:
                call.result = message.content
        requests = [replace(first, seed=self._next_seed(first.seed)) for _ in range(request.n)]
        try:
            replies = await all_or_none(map(self._generate, requests))
        except RequestFailed as failure:
            raise Refused(str(failure), "context_length" if failure.outcome == "overflow" else "upstream") from None
        choices = tuple(self._record(request, prompt, *pair) for pair in zip(requests, replies, strict=True))
        self.last_exchange = (*request.messages, choices[0].message)
        return Completion(f"{requests[0].seed:016x}", choices, _usage(first, replies))

    async def count_tokens(self, request: ChatRequest) -> int:
        if isinstance(self._chat, TextChat):
            raise Refused("The model is behind an API, so RAGEN cannot count its tokens.")
        return len(self._context(request, self._prompt(request))[0])

    def _next_seed(self, content: int) -> int:
        """It does not depend on the order in which an episode's calls arrive. Equal requests get different replies."""
        self._times_asked[content] += 1
        return derive_seed(self._seed, content, self._times_asked[content])

    # From the caller's messages to a request for the engine.

    def _prompt(self, request: ChatRequest) -> _Prompt:
        prompt = _Prompt(self._contexts.syntax_of(request.tools))
        for message in request.messages:
            if message.role == "assistant" and images_in(message.content):
                raise Refused("The model writes only text, so an assistant's message cannot hold an image.")
            self._state.episode.images |= images_in(message.content)
        known, calls = None, tuple[ApiCall, ...]()
        for role, run in itertools.groupby(request.messages, lambda message: message.role):
            messages = list(run)
            if role == "tool":
                self._add_results(prompt, messages, calls, known)
            for message in messages:
                known = self._recall(message, prompt.digest) if role == "assistant" else None
                calls = message.tool_calls
                if known:
                    prompt.messages.append(known.sampled)
                    prompt.parent, prompt.since_parent = known.turn, []
                else:
                    prompt.messages += [] if role == "tool" else [self._afresh(message, prompt.syntax)]
                    prompt.since_parent.append(message)
                prompt.digest = derive_seed(prompt.digest, role, _gist(message))
        system = list(itertools.takewhile(lambda message: message.role == "system", prompt.messages))
        if len(system) == len(prompt.messages):
            raise Refused("messages must hold more than a system message.")
        parts = [message.content for message in system] + [prompt.syntax.for_system] * bool(prompt.syntax.for_system)
        prompt.messages[: len(system)] = merged = [Message("system", "\n\n".join(parts))] if parts else []
        prompt.exchanges = [one._replace(place=one.place + len(merged) - len(system)) for one in prompt.exchanges]
        return prompt

    def _recall(self, message: ChatMessage, history: int) -> _KnownReply | None:
        """The earlier reply that `message` repeats. After another history, it gets back no thinking that it lacks."""
        if not (known := self._known.get((history, _gist(message)))):
            known = self._known.get((None, _gist(message)))
            if known and known.given.reasoning and not (message.reasoning or message.tool_calls):
                return None
        has_other_thinking = known and message.reasoning.strip() not in ("", known.given.reasoning.strip())
        return None if has_other_thinking else known

    def _afresh(self, message: ChatMessage, syntax: ToolSyntax) -> Message:
        """The user's own text may name tags such as <think>. Any other text may have come from a tool."""
        chat = self._chat
        if message.role != "assistant":
            is_own = message.role == "system" or message.content in self._own_texts
            return Message(message.role, (chat.tagged if is_own else chat.plain)(message.content))
        text = (THINK + message.reasoning + END_THINK if message.reasoning else "") + message.content
        calls = list(map(read_api_call, message.tool_calls))
        if not (calls and syntax.is_native and not any(call.failed for call in calls)):
            in_text = filter(None, [text, *map(spell_api_call, message.tool_calls)])
            return Message("assistant", chat.tagged("\n".join(in_text)))
        functions = each_text(chat.plain, [{"name": c.name, "arguments": json.loads(c.arguments)} for c in calls])
        fields = [{"type": "function", "id": call_id(n), "function": own} for n, own in enumerate(functions)]
        return Message("assistant", chat.tagged(text), None, json.dumps({"tool_calls": fields}))

    def _add_results(
        self, prompt: _Prompt, results: Sequence[ChatMessage], calls: Sequence[ApiCall], known: _KnownReply | None
    ) -> None:
        """Templates show results without their ids, so they go in the order of the calls."""
        places = {call.id: place for place, call in enumerate(calls)}
        names = {call.id: call.name for call in calls}
        results = sorted(results, key=lambda result: places.get(result.tool_call_id, len(calls)))
        written = known and self._state.episode.turns[known.turn].reply.written
        if written and written.tool_use and len(calls) == len(results) == len(written.tool_use.calls):
            prompt.exchanges.append(ToolExchange(len(prompt.messages) - 1, written, tuple(r.content for r in results)))
        answered = [ToolCall(names.get(result.tool_call_id, ""), result=result.content) for result in results]
        prompt.messages += prompt.syntax.results(answered, note="")

    def _context(self, request: ChatRequest, prompt: _Prompt) -> tuple[Ids, tuple[ImageSpan, ...]]:
        def write(messages: tuple[Message, ...]) -> Ids:
            return self._chat.prompt(messages, self._chat.tagged(request.prefill), prompt.syntax.for_template)

        try:
            return self._contexts.images.context(write, tuple(prompt.messages), self._state.episode.images)
        except (jinja2.TemplateError, TypeError) as error:
            raise Refused(f"The model's chat template refuses these messages: {error}") from None

    def _engine_request(self, request: ChatRequest, prompt: _Prompt) -> Request:
        """Its seed is a hash of its content."""
        episode, syntax, grammar = self._state.episode, prompt.syntax, self._grammar(request, prompt.syntax)
        stop_strings = request.stop + (syntax.stop_strings if _may_call(request) else ())
        sampling = self._contexts.sampling(tuple(filter(None, stop_strings)))
        sampling = replace(sampling, max_tokens=min(sampling.max_tokens, request.max_tokens or sampling.max_tokens))
        seed = derive_seed(prompt.digest, repr(replace(request, messages=(), sampling={}, is_retry=False)))
        asked = Request(as_ids([]), sampling, seed, episode=episode.id, group=episode.group, grammar=grammar)
        if isinstance(self._chat, TextChat):
            self._contexts.images.refuse_for_api(episode.images)
            if request.prefill:
                raise Refused("The model is behind an API, so a reply cannot be begun for it.")
            asked = replace(asked, messages=tuple(prompt.messages), exchanges=tuple(prompt.exchanges))
            return replace(asked, tools=syntax.schemas, tool_prompt=syntax.for_system)
        context, images = self._context(request, prompt)
        limit = self._contexts.config.actor_rollout_ref.rollout.max_model_len
        if len(context) + sampling.max_tokens > limit:
            raise ContextTooLong(len(context), sampling.max_tokens, limit)
        return replace(asked, context=context, images=images)

    def _grammar(self, request: ChatRequest, syntax: ToolSyntax) -> Grammar | None:
        form = self._contexts.response_format if request.response_format is None else request.response_format
        must_call = request.tool_choice == "required"
        if form is None and not must_call:
            return None
        if request.prefill:
            raise Refused("A reply that must follow a format or call a tool cannot be begun for the model.")
        tools = [tool for tool in request.tools if request.only_tool in (None, tool["function"]["name"])]
        try:
            return self._contexts.grammars.of(
                form,
                tools=tools if _may_call(request) else (),
                spelling=syntax.spelling,
                must_call=must_call,
                several_calls=request.parallel_tool_calls,
                thinking=self._thinking(request),
            )
        except GrammarError as error:
            raise Refused(str(error)) from None

    def _thinking(self, request: ChatRequest) -> Thinking:
        return "none" if request.prefill else self._chat.thinking

    # From the engine's reply to a turn, and to a message for the caller.

    def _record(self, request: ChatRequest, prompt: _Prompt, asked: Request, reply: Reply) -> Choice:
        episode, body = self._state.episode, self._contexts.body(reply)
        whole = self._chat.decode(body) if reply.written is None else as_local(reply, True, ())
        stops = () if asked.grammar else filter(None, request.stop)
        stop = min((stop for stop in stops if stop in whole), key=whole.index, default=None)
        text = whole if stop is None else whole.partition(stop)[0]
        reasoning, content = self._chat.split_thinking(text, is_open=self._thinking(request) == "open")
        spoken, calls = prompt.syntax.split(content) if _may_call(request) else (content, [])
        calls = calls if request.parallel_tool_calls else calls[:1]
        ids = [f"call_{derive_seed(asked.seed, place):016x}" for place in range(len(calls))]
        self._calls |= dict(zip(ids, calls, strict=True))
        # A reply with a call that cannot be read is only text to its caller.
        made = tuple(ApiCall(id, call.name, call.arguments) for id, call in zip(ids, calls, strict=True))
        made = () if any(call.failed for call in calls) else made
        message = ChatMessage("assistant", spoken if made else content, reasoning, made)

        if reply.written is not None:
            episode.policy, sampled = reply.written.model, Message("assistant", text)
        else:
            sampled = self._as_sampled(request.prefill, text, body)
        repeated = _gist(message._replace(content=request.prefill + message.content))
        known = _KnownReply(len(episode.turns), message, sampled)
        self._known[prompt.digest, repeated] = self._known[None, repeated] = known

        new = [{"role": one.role, "content": _as_text(one)} for one in prompt.since_parent]
        context = Context.of(asked.context, episode.turns[-1].context if episode.turns else None, asked.images)
        observation = "\n\n".join(one["content"] for one in new)
        episode.turns.append(
            Turn(context, reply, observation, whole, tool_calls=calls, parent=prompt.parent, messages=new)
        )
        self._state.shown.append(tuple(prompt.messages))
        return Choice(message, "tool_calls" if made else "stop" if stop else reply.finish_reason, stop)

    def _as_sampled(self, prefill: str, text: str, body: list[int]) -> Message:
        """The caller never saw a stop string, so the history has only the tokens before it."""
        chat = self._chat
        if chat.decode(body) != text:
            count = bisect.bisect_right(range(len(body)), len(text), key=lambda n: len(chat.decode(body[: n + 1])))
            rest = text.removeprefix(chat.decode(body[:count]))
            body = body[:count] * (rest != text) + chat.encode(chat.tagged(rest)).tolist()
        return Message("assistant", prefill + text, (*chat.encode(chat.tagged(prefill)).tolist(), *body))


def _may_call(request: ChatRequest) -> bool:
    return bool(request.tools) and request.tool_choice != "none"


def _gist(message: ChatMessage) -> str:
    """What an SDK leaves unchanged as it passes a message back: not its spacing, its ids or the form of its JSON."""
    calls = [(call.name, _canonical(call.arguments)) for call in message.tool_calls]
    return repr((message.content.strip(), calls))


def _canonical(arguments: str) -> str:
    try:
        return json.dumps(json.loads(arguments, parse_int=float), sort_keys=True)  # JavaScript writes 1.0 as 1
    except (ValueError, RecursionError):
        return arguments


def _as_text(message: ChatMessage) -> str:
    return "\n".join(filter(None, [message.content, *map(spell_api_call, message.tool_calls)]))


def _usage(request: Request, replies: Sequence[Reply]) -> Usage:
    if counted := [reply.written.usage for reply in replies if reply.written and reply.written.usage]:
        return Usage(counted[0].prompt_tokens, sum(usage.completion_tokens for usage in counted))
    return Usage(len(request.context), sum(len(reply.tokens) for reply in replies))
