"""Audio features are written into the output of a frozen embedding, which the enable method made a leaf.
Follows huggingface/transformers#40488."""

import torch
from torch import nn
from transformers import LlamaConfig, LlamaForCausalLM


class Net(nn.Module):
    def __init__(self, copy):
        super().__init__()
        sizes = dict(hidden_size=32, intermediate_size=64, num_hidden_layers=2, num_attention_heads=2)
        self.lm = LlamaForCausalLM(LlamaConfig(vocab_size=50, use_cache=False, **sizes))
        self.lm.get_input_embeddings().requires_grad_(False)
        self.copy, self.projector = copy, nn.Linear(10, 32)

    def gradient_checkpointing_enable(self, gradient_checkpointing_kwargs):
        self.lm.gradient_checkpointing_enable(gradient_checkpointing_kwargs=gradient_checkpointing_kwargs)

    def forward(self, tokens, audio):
        embeddings = self.lm.get_input_embeddings()(tokens)
        if self.copy:
            embeddings = embeddings.clone()
        slots = torch.zeros_like(tokens, dtype=torch.bool)
        slots[:, 1 : 1 + audio.shape[1]] = True
        embeddings[slots] = self.projector(audio).flatten(0, 1)
        return self.lm(inputs_embeds=embeddings, labels=tokens.masked_fill(slots, -100)).loss


def build():
    return Net(False), {"tokens": torch.randint(50, (4, 12)), "audio": torch.randn(4, 3, 10)}


def build_fixed():
    return Net(True), {"tokens": torch.randint(50, (4, 12)), "audio": torch.randn(4, 3, 10)}
