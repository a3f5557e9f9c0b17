"""Prefix tuning hands its weights in through the cache. The twin uses prompt tuning."""

from peft import PrefixTuningConfig, PromptTuningConfig, get_peft_model
from scaffold import llama_config, tokens, twins
from transformers import LlamaForCausalLM


def make(fixed):
    kind = PromptTuningConfig if fixed else PrefixTuningConfig
    model = LlamaForCausalLM(llama_config(pad_token_id=0, eos_token_id=None))
    return get_peft_model(model, kind(task_type="CAUSAL_LM", num_virtual_tokens=4))


build, build_fixed = twins(make, tokens)
