"""The vision tower of a vision-language model: it is frozen, and turns each image into the inputs of its tokens.

A policy holds only the language model. The tower is the rest of the checkpoint, with a language model of no layers.
It runs the family's own code on one image, and notes what that hands to the language model. So there is no code for
a family here. All of a process's networks share the tower, and what it has encoded.
"""

import functools
import threading
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForImageTextToText, PreTrainedModel

from ragen.errors import ConfigError
from ragen.images import ImageSpan
from ragen.model.processor import has_vision, image_processor
from ragen.model.seeding import seeded_torch
from ragen.model.stored_types import as_stored
from ragen.model.transfer import upload
from ragen.model.tree import Indices, NodeImages

IMAGE_CACHE_BYTES = 2**30
"""For encoded images, in the CPU's memory. The one that was used longest ago goes first."""
_UNDERSTOOD = {"inputs_embeds", "position_ids", "attention_mask", "visual_pos_masks", "deepstack_visual_embeds"}


class _Encoded(NamedTuple):
    patches: Indices
    """For each token of the image's span, its row of `features`, or -1 for one that frames the patches."""
    features: Tensor
    """[patch, level, hidden]. The first level replaces the embedding, and Qwen3-VL adds the others to early layers."""
    offsets: Indices | None
    """[axis, token]. Where Qwen's rotary embedding puts each token in time, height and width, from the span's start."""


class Tower:
    def __init__(self, folder: str, device: torch.device, dtype: torch.dtype) -> None:
        if not has_vision(folder):
            raise ConfigError(f"{folder} reads only text, and is given an image. Choose a vision-language model.")
        self._folder, self._device, self._dtype = folder, device, dtype
        model = load_without_layers(folder)
        model.set_input_embeddings(_NoEmbeddings(model.config.get_text_config().hidden_size, dtype))
        model.set_output_embeddings(nn.Identity())
        for weight in model.requires_grad_(False).parameters():
            weight.data = weight.data.to(dtype)
        model.get_decoder().register_forward_pre_hook(_hand_over, with_kwargs=True)
        self._model = model.to(device).base_model
        self._cache: dict[tuple[str, str], _Encoded] = {}
        self._cached_bytes = 0
        self._lock = threading.Lock()  # with lag, the decoder runs in a thread of its own
        self.images_encoded = 0

    def language_inputs(self, embeddings: Tensor, positions: Indices, images: NodeImages) -> dict[str, Any]:
        """The language model's arguments for one pass, whose tokens have these `embeddings` and `positions`."""
        nodes, features, places = [], [], None
        for owner in np.unique(images.owners):
            own = np.flatnonzero(images.owners == owner)
            for span in images.spans[owner]:
                if span.start > positions[own].max():
                    break
                encoded, at = self._encoded(span), positions[own] - span.start
                is_inside = (at >= 0) & (at < len(span.tokens))
                patches = encoded.patches[at[is_inside]]
                nodes.append(own[is_inside][patches >= 0])
                features.append(encoded.features[patches[patches >= 0]])
                if encoded.offsets is not None:  # text goes on from the largest position that the image took
                    places = np.tile(positions, (len(encoded.offsets), 1)) if places is None else places
                    places[:, own[is_inside]] += encoded.offsets[:, at[is_inside]] - at[is_inside]
                    places[:, own[at >= len(span.tokens)]] += encoded.offsets.max() + 1 - len(span.tokens)
        position_ids = positions[None] if places is None else places[:, None]
        inputs: dict[str, Any] = {"position_ids": upload(position_ids, self._device)}
        if sum(map(len, nodes)):
            order = np.argsort(np.concatenate(nodes))
            index = upload(np.concatenate(nodes)[order], self._device)
            first, *deeper = torch.cat(features)[order].to(embeddings).unbind(1)
            embeddings = embeddings.index_copy(0, index, first)
            if deeper:
                is_patch = torch.zeros_like(embeddings[:, 0], dtype=torch.bool).index_fill_(0, index, True)
                inputs |= {"visual_pos_masks": is_patch[None], "deepstack_visual_embeds": deeper}
        return inputs | {"inputs_embeds": embeddings[None]}

    def _encoded(self, span: ImageSpan) -> _Encoded:
        key = span.image.digest, span.options
        with self._lock:
            if (encoded := self._cache.pop(key, None)) is None:
                encoded = self._encode(span)
                self._cached_bytes += encoded.features.nbytes
                while self._cache and self._cached_bytes > IMAGE_CACHE_BYTES:
                    self._cached_bytes -= self._cache.pop(next(iter(self._cache))).features.nbytes
            return self._cache.setdefault(key, encoded)

    @torch.inference_mode(False)
    @torch.no_grad()
    def _encode(self, span: ImageSpan) -> _Encoded:
        """Each image is alone in its batch, so that no other changes its rounding."""
        inputs = image_processor(self._folder, span.options).inputs(span.image)
        if tuple(inputs["input_ids"][0].tolist()) != span.tokens:
            raise ConfigError(f"{self._folder} cuts images otherwise than model_path. Choose one with its processor.")
        given: dict[str, Any] = {}
        try:
            self._model(**inputs.to(self._device, self._dtype), use_cache=False)
        except _HandedOver as handed:
            given = handed.args[0]
        mask = given.get("attention_mask")
        has_own_mask = mask is not None and not (isinstance(mask, Tensor) and mask.ndim == 2)
        if has_own_mask or any(isinstance(given[name], Tensor) for name in given.keys() - _UNDERSTOOD):
            raise ConfigError(
                f"{self._folder} attends to images in a way of its own, so RAGEN trains it on text alone. For images, "
                "choose SmolVLM, Qwen2.5-VL, Qwen3-VL or Qwen3.5."
            )
        is_patch, places = np.array(span.tokens) == span.placeholder, given.get("position_ids")
        levels = given["inputs_embeds"][0, is_patch], *(given.get("deepstack_visual_embeds") or ())
        offsets = places[-3:, 0].cpu().numpy() if places is not None and places.ndim == 3 else None
        self.images_encoded += 1
        return _Encoded(np.where(is_patch, is_patch.cumsum() - 1, -1), torch.stack(levels, 1).cpu(), offsets)


_tower = functools.lru_cache(4)(Tower)
_loading = threading.Lock()


@torch.inference_mode(False)
def tower_of(folder: str, device: torch.device, dtype: torch.dtype) -> Tower:
    """It is loaded when the first image comes."""
    with _loading:
        return _tower(folder, device, dtype)


def tower_size(folder: str, policy: PreTrainedModel) -> int:
    """The parameters that a tower adds to `policy`, from `config.json` alone. Gemma 3's policy has them already."""
    if not has_vision(folder) or getattr(policy.base_model, "vision_tower", None) is not None:
        return 0
    with torch.device("meta"):
        whole = AutoModelForImageTextToText.from_config(AutoConfig.from_pretrained(folder))
    language = {*whole.get_decoder().parameters(), *whole.get_output_embeddings().parameters()}
    return sum(weight.numel() for weight in whole.parameters() if weight not in language)


def drop_tower(model: PreTrainedModel) -> PreTrainedModel:
    """Leave of a vision-language model what text passes through."""
    for name, part in list(model.base_model.named_children()):
        if part is not model.get_decoder():
            setattr(model.base_model, name, None)
    return model


def load_without_layers(folder: str) -> Any:
    """The vision-language model in `folder`, less the layers of its language model."""
    config = AutoConfig.from_pretrained(folder)
    config.get_text_config().num_hidden_layers = 0
    with seeded_torch(0), as_stored(Path(folder)):
        model, report = AutoModelForImageTextToText.from_pretrained(
            folder, config=config, dtype=torch.float32, output_loading_info=True
        )
    if report["missing_keys"]:
        raise ConfigError(f"{folder} has no weights for {min(report['missing_keys'])}. Copy or download it again.")
    return model


class _NoEmbeddings(nn.Module):
    """The trained model embeds the text."""

    def __init__(self, width: int, dtype: torch.dtype) -> None:
        super().__init__()
        self._width, self._dtype = width, dtype

    def forward(self, ids: Tensor) -> Tensor:
        return ids.new_zeros((*ids.shape, self._width), dtype=self._dtype)


class _HandedOver(Exception):
    """Stops the model at the door of its language model, with that one's arguments."""


def _hand_over(module: nn.Module, arguments: Any, inputs: dict[str, Any]) -> None:
    raise _HandedOver(inputs)
