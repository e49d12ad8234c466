"""Models with random weights and a real tokenizer."""

from pathlib import Path

from transformers import AutoModelForCausalLM, Qwen2Config

from benchmarks.speed.workloads import tokenizer_of

QWEN_SHAPED = "qwen-shaped"
SHAPES = {
    # Layers, width, width of the MLP, heads, key-value heads, vocabulary. The first is that of Qwen2.5-0.5B.
    QWEN_SHAPED: (24, 896, 4864, 14, 2, 151936),
    "smallest": (1, 32, 64, 1, 1, None),
}


def write_random_model(shape: str, tokenizer: str, folder: Path) -> str:
    words = tokenizer_of(tokenizer)
    layers, width, inner, heads, kv_heads, vocabulary = SHAPES[shape]
    config = Qwen2Config(
        num_hidden_layers=layers,
        hidden_size=width,
        intermediate_size=inner,
        num_attention_heads=heads,
        num_key_value_heads=kv_heads,
        vocab_size=vocabulary or len(words),
        tie_word_embeddings=True,
        eos_token_id=words.eos_token_id,
    )
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    words.save_pretrained(folder)
    return str(folder)
