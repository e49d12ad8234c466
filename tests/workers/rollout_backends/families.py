"""Tiny checkpoints, laid out as the published ones of each family are."""

import copy

import torch
import transformers

from ragen.model.tokenizer import byte_tokenizer
from tests.support import model_config

TOKENIZER = byte_tokenizer()
TEXT = {
    "vocab_size": 320,
    "num_hidden_layers": 2,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 32,  # the least that vLLM takes
    "initializer_range": 0.1,
    "eos_token_id": TOKENIZER.eos_token_id,
    "pad_token_id": TOKENIZER.pad_token_id,
}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
HYBRID = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 128,  # all that vLLM's CPU kernel takes
    "linear_value_head_dim": 128,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1e4,
        "partial_rotary_factor": 0.25,
        "mrope_section": [2, 1, 1],
        "mrope_interleaved": True,
    },
}
QWEN_VISION = {"depth": 1, "hidden_size": 64, "intermediate_size": 64, "num_heads": 2, "out_hidden_size": 64}
SIGLIP = {
    "num_hidden_layers": 1,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_attention_heads": 2,
    "image_size": 32,
}
FAMILIES = {
    "qwen3": ("Qwen3ForCausalLM", TEXT | {"tie_word_embeddings": True}),
    "qwen3_moe": ("Qwen3MoeForCausalLM", TEXT | EXPERTS),
    "mixtral": ("MixtralForCausalLM", TEXT | {"num_local_experts": 4}),
    "qwen3_5": ("Qwen3_5ForConditionalGeneration", {"text_config": TEXT | HYBRID, "vision_config": QWEN_VISION}),
    "qwen3_5_moe": (
        "Qwen3_5MoeForConditionalGeneration",
        {
            "text_config": TEXT | HYBRID | EXPERTS | {"shared_expert_intermediate_size": 32},
            "vision_config": QWEN_VISION,
        },
    ),
    "gemma3": (
        "Gemma3ForConditionalGeneration",
        {"text_config": TEXT, "vision_config": SIGLIP, "mm_tokens_per_image": 4},
    ),
}


def saved_family(family, folder):
    """Writes the checkpoint, and returns the settings that name it."""
    architecture, fields = FAMILIES[family]
    kind = getattr(transformers, architecture)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = kind(kind.config_class(**copy.deepcopy(fields)))
    model.save_pretrained(folder, save_original_format=family != "qwen3_5_moe")  # whose experts are published fused
    TOKENIZER.save_pretrained(folder)
    return model_config().model_copy(update={"path": str(folder), "override_config": {}})
