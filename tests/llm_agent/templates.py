"""The chat templates of real models, of which the TRL package carries copies as data."""

import functools
import importlib.util
import re
from pathlib import Path

from ragen.model.tokenizer import byte_tokenizer

_TRL = importlib.util.find_spec("trl")
FILES = sorted(Path(_TRL.origin).parent.glob("chat_templates/*.jinja")) if _TRL else []
TEMPLATES = {file.stem: file.read_text(encoding="utf-8") for file in FILES}
_CONTROL = re.compile(r"<[|｜][^<>\s'\"]+[|｜]>|<\|\w+>|<\w+\|>|<(?:start|end)_of_\w+>|</assistant>|\[/?[A-Z_]{4,}\]")  # noqa: RUF001


@functools.lru_cache(2)
def tokenizer_of(name):
    """A byte tokenizer with that template, whose control tokens are special tokens as in the real one."""
    tokenizer = byte_tokenizer()
    controls = sorted(set(_CONTROL.findall(TEMPLATES[name])))
    tokenizer.add_special_tokens({"bos_token": "<s>", "eos_token": "</s>", "extra_special_tokens": controls})
    tokenizer.chat_template = TEMPLATES[name]
    return tokenizer
