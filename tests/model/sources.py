"""Players' folders, written and read by Transformers and PEFT themselves."""

import torch

from ragen.model.loading import load_model
from ragen.model.tokenizer import byte_tokenizer
from tests.support import model_config


def saved_whole(folder, seed=0, family="llama", **fields):
    model = load_model(model_config(family, **{"initializer_range": 0.1} | fields), seed).eval()
    model.save_pretrained(folder)
    byte_tokenizer().save_pretrained(folder)
    return model


def saved_adapter(base, folder, seed=0, **settings):
    """One with random weights, on the origin `base`."""
    from peft import LoraConfig, get_peft_model

    settings = LoraConfig(**{"r": 4, "lora_alpha": 4, "target_modules": "all-linear"} | settings)
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        model = get_peft_model(load_model(base.model, base.seed), settings).eval()
        for weight in model.parameters():
            if weight.requires_grad:
                weight.data += 0.05 * torch.randn_like(weight)
    model.save_pretrained(folder, save_embedding_layers=False)
    if base.model.path.startswith("random:"):  # which has no name that PEFT could store
        base.write_identity(folder)
    return model


def with_adapter(base, folder):
    from peft import PeftModel

    return PeftModel.from_pretrained(load_model(base.model, base.seed), folder)
