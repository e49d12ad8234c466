"""Models with random weights in the shapes of real ones, and a tokenizer that needs no download."""

from pathlib import Path

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast, Qwen2Config

from benchmarks.gpu.one_check import Check
from ragen.model.tokenizer import byte_tokenizer

CONFIG_DIR = Path(__file__).parents[2] / "config"
SHAPES = {
    # Layers, width, width of the MLP, heads, key-value heads, width of a head, vocabulary.
    "Qwen2.5-3B": (36, 2048, 11008, 16, 2, 128, 151936),
    "Qwen2.5-0.5B": (24, 896, 4864, 14, 2, 64, 151936),
    # It has the 3B model's heads, so it compiles the attention kernels that that model needs.
    "small": (2, 256, 512, 16, 2, 128, 4096),
    "rehearsal": (2, 64, 128, 4, 2, 16, 4096),
}


def write_model(check: Check, shape: str) -> str:
    """A model's folder, in bf16 as published ones are. The weights are drawn on the device, which is much faster."""
    shape = "rehearsal" if check.is_rehearsal else shape
    check.record(shape=shape)
    layers, width, inner, heads, kv_heads, head_width, vocabulary = SHAPES[shape]
    tokenizer, folder = _tokenizer(), check.folder / "model"
    config = Qwen2Config(
        num_hidden_layers=layers,
        hidden_size=width,
        intermediate_size=inner,
        num_attention_heads=heads,
        num_key_value_heads=kv_heads,
        head_dim=head_width,
        vocab_size=vocabulary,
        initializer_range=width**-0.5,  # large enough at every width that a wrong mask or position shows
        tie_word_embeddings=True,
        eos_token_id=tokenizer.eos_token_id,
    )
    torch.manual_seed(0)
    with torch.device(check.device):
        AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    torch.cuda.empty_cache()
    return str(folder)


def _tokenizer() -> PreTrainedTokenizerFast:
    """Byte-level BPE, trained on the presets. They hold the prompts, so a word is about one token, as in a real one."""
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=4000, initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False
    )
    backend.train([str(file) for file in sorted(CONFIG_DIR.glob("*.yaml"))], trainer)
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        eos_token="<|end|>",
        pad_token="<|pad|>",
        unk_token="<|pad|>",
        extra_special_tokens=["<|system|>", "<|user|>", "<|assistant|>"],
        chat_template=byte_tokenizer().chat_template,
    )
