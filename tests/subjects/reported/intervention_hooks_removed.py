"""Trainable edits are hooked onto a frozen Llama's MLPs for one forward, and unhooked before backward.
Follows stanfordnlp/pyvene#242."""

import torch
from torch import nn
from transformers import LlamaConfig, LlamaForCausalLM


class Edit(nn.Module):
    def __init__(self):
        super().__init__()
        self.down, self.up = nn.Linear(32, 4), nn.Linear(4, 32)

    def hook(self, module, args, output):
        return output + self.up(torch.tanh(self.down(output)))


class Net(nn.Module):
    def __init__(self, permanent):
        super().__init__()
        sizes = dict(hidden_size=32, intermediate_size=64, num_hidden_layers=2, num_attention_heads=2)
        self.lm = LlamaForCausalLM(LlamaConfig(vocab_size=50, use_cache=False, **sizes)).requires_grad_(False)
        self.edits = nn.ModuleList(Edit() for _ in self.lm.model.layers)
        self.permanent = permanent
        if permanent:
            self.attach()

    def gradient_checkpointing_enable(self, gradient_checkpointing_kwargs):
        self.lm.gradient_checkpointing_enable(gradient_checkpointing_kwargs=gradient_checkpointing_kwargs)

    def attach(self):
        pairs = zip(self.lm.model.layers, self.edits)
        return [layer.mlp.register_forward_hook(edit.hook) for layer, edit in pairs]

    def forward(self, tokens):
        handles = [] if self.permanent else self.attach()
        loss = self.lm(input_ids=tokens, labels=tokens).loss
        for handle in handles:
            handle.remove()
        return loss


def build():
    return Net(False), {"tokens": torch.randint(50, (4, 12))}


def build_fixed():
    return Net(True), {"tokens": torch.randint(50, (4, 12))}
