"""A transformers model with dropout arrives with its switch already on, set not to keep the random
state. The twin keeps it."""

from scaffold import llama_config, tokens, twins
from transformers import LlamaForCausalLM


def make(fixed):
    config = llama_config(attention_dropout=0.3, use_cache=False, pad_token_id=0, eos_token_id=None)
    model = LlamaForCausalLM(config)
    options = {"use_reentrant": False, "preserve_rng_state": fixed}
    model.gradient_checkpointing_enable(gradient_checkpointing_kwargs=options)
    return model


build, build_fixed = twins(make, tokens)
