"""A small T5. The mode adds the adapters."""

from typing import Any

from transformers import T5Config, T5ForConditionalGeneration

from .tokens import VOCABULARY, subject


def build() -> dict[str, Any]:
    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 2, "num_heads": 4}
    config = T5Config(vocab_size=VOCABULARY, decoder_start_token_id=0, use_cache=False, **sizes)
    return subject(T5ForConditionalGeneration(config))
