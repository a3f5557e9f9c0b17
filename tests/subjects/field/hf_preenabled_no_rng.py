"""A transformers model with dropout arrives with its switch already on, set not to keep the random
state. The twin keeps it."""

import torch
from transformers import LlamaConfig, LlamaForCausalLM


def llama():
    config = LlamaConfig(
        vocab_size=64,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=4,
        attention_dropout=0.3,
        use_cache=False,
        pad_token_id=0,
        eos_token_id=None,
    )
    return LlamaForCausalLM(config)


def tokens():
    ids = torch.randint(1, 64, (4, 16))
    return {"input_ids": ids, "labels": ids}


def make(fixed):
    model = llama()
    options = {"use_reentrant": False, "preserve_rng_state": fixed}
    model.gradient_checkpointing_enable(gradient_checkpointing_kwargs=options)
    return model, tokens()


def build():
    return make(fixed=False)


def build_fixed():
    return make(fixed=True)
