"""Turns the marks of images in a conversation into the tokens that stand for those images."""

import functools
import json
from collections.abc import Callable, Mapping

from ragen.engine.interface import Message
from ragen.errors import ConfigError
from ragen.images import MARK, Image, ImageSpan
from ragen.llm_agent.context.chat import Chat, TextChat
from ragen.llm_agent.context.chat_template import IMAGE
from ragen.model.processor import ImageProcessor, has_vision, image_processor
from ragen.model.source import weights_folder
from ragen.rollout import Ids
from ragen.settings.schema.models import PolicyModelConfig

_ADVICE = "Set model_path to a vision-language model, such as HuggingFaceTB/SmolVLM-256M-Instruct."


class ImagePrompts:
    def __init__(self, model: PolicyModelConfig, chat: Chat) -> None:
        self._model, self._chat = model, chat

    def context(
        self, prompt: Callable[[tuple[Message, ...]], Ids], messages: tuple[Message, ...], known: Mapping[str, Image]
    ) -> tuple[Ids, tuple[ImageSpan, ...]]:
        """`prompt(messages)`, and the spans in it of those `known` images whose marks the messages hold."""
        shown = [
            known[mark]
            for m in messages
            if known and m.role != "assistant"
            for mark in MARK.findall(m.content)
            if mark in known
        ]
        if not shown:
            return prompt(messages), ()
        return self._processor.expand(prompt(tuple(self._with_places(m, known) for m in messages)), shown)

    def refuse_for_api(self, known: Mapping[str, Image]) -> None:
        if known and isinstance(self._chat, TextChat):
            raise ConfigError(f"An episode shows an image, and a model behind an API is sent only text. {_ADVICE}")

    def _with_places(self, message: Message, known: Mapping[str, Image]) -> Message:
        if message.role != "assistant":
            return message._replace(
                content=MARK.sub(lambda mark: IMAGE if mark[0] in known else mark[0], message.content)
            )
        if self._processor.placeholder in (message.ids or ()):  # the model drew it, and it stands for no image
            return Message("assistant", self._chat.tagged(message.content))
        return message

    @functools.cached_property
    def _processor(self) -> ImageProcessor:
        if not has_vision(folder := weights_folder(self._model)):
            raise ConfigError(f"An episode shows an image, and {self._model.path} reads only text. {_ADVICE}")
        return image_processor(folder, json.dumps(self._model.processor_kwargs, sort_keys=True))
