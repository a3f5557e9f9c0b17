"""A small OPT with a head that the loss never uses."""

from typing import Any

from torch import nn
from transformers import OPTConfig, OPTForCausalLM

from .tokens import VOCABULARY, subject


def build() -> dict[str, Any]:
    sizes = {"hidden_size": 32, "ffn_dim": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    model = OPTForCausalLM(OPTConfig(vocab_size=VOCABULARY, use_cache=False, **sizes))
    model.spare_head = nn.Linear(32, 2)
    return subject(model)
