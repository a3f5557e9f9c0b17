"""Prefix tuning hands its weights in through the cache. The twin uses prompt tuning."""

import torch
from peft import PrefixTuningConfig, PromptTuningConfig, get_peft_model
from transformers import LlamaConfig, LlamaForCausalLM


def llama():
    config = LlamaConfig(
        vocab_size=64,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=4,
        pad_token_id=0,
        eos_token_id=None,
    )
    return LlamaForCausalLM(config)


def tokens():
    ids = torch.randint(1, 64, (4, 16))
    return {"input_ids": ids, "labels": ids}


def make(fixed):
    kind = PromptTuningConfig if fixed else PrefixTuningConfig
    return get_peft_model(llama(), kind(task_type="CAUSAL_LM", num_virtual_tokens=4)), tokens()


def build():
    return make(fixed=False)


def build_fixed():
    return make(fixed=True)
