"""Llama 2's 7B architecture with random weights in bf16. With no GPU it has 29 million parameters."""

import torch
from transformers import AutoModelForCausalLM, LlamaConfig


def build():
    has_gpu = torch.cuda.is_available()
    small = {"hidden_size": 256, "intermediate_size": 1024, "num_hidden_layers": 12, "num_attention_heads": 4}
    with torch.device("cuda" if has_gpu else "cpu"):
        model = AutoModelForCausalLM.from_config(
            LlamaConfig(**{} if has_gpu else small), dtype=torch.bfloat16
        )
    ids = torch.randint(32000, (1, 2048 if has_gpu else 32))
    return model.train(), {"input_ids": ids, "labels": ids}
