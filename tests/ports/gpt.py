"""GPT-2 with other names, Linear layers, no mask, and targets that its loader has shifted already."""

import torch
from torch import nn
from torch.nn import functional
from transformers import GPT2Config, GPT2LMHeadModel

WIDTH, HEADS, VOCABULARY, POSITIONS = 32, 4, 96, 24


def reference():
    sizes = {"n_embd": WIDTH, "n_head": HEADS, "n_layer": 2, "n_positions": POSITIONS}
    model = GPT2LMHeadModel(GPT2Config(**sizes, vocab_size=VOCABULARY, bos_token_id=0, eos_token_id=0))
    ids, mask = torch.randint(VOCABULARY, (2, 12)), (torch.arange(12) < torch.tensor([[12], [9]])).long()
    return model, {"input_ids": ids, "attention_mask": mask, "labels": ids.masked_fill(mask == 0, -100)}


class Layer(nn.Module):
    def __init__(self, split):
        super().__init__()
        self.expand, self.shrink = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)
        self.second_norm, self.first_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.mix = nn.Linear(WIDTH, WIDTH)
        self.inward = nn.ModuleList(
            [nn.Linear(WIDTH, WIDTH) for _ in "qkv"] if split else [nn.Linear(WIDTH, 3 * WIDTH)]
        )
        self.gelu, self.scale, self.damping, self.drops = "tanh", 1.0 if split else None, 1.0, False

    def forward(self, x):
        normed = self.first_norm(x)
        parts = torch.cat([layer(normed) for layer in self.inward], -1).chunk(3, -1)
        heads = [part.unflatten(-1, (HEADS, -1)).transpose(1, 2) for part in parts]
        rate = 0.1 if self.training and self.drops else 0.0
        mixed = functional.scaled_dot_product_attention(
            *heads, dropout_p=rate, is_causal=True, scale=self.scale
        )
        x = x + functional.dropout(self.mix(mixed.transpose(1, 2).flatten(2)), 0.1, self.training)
        hidden = functional.gelu(self.expand(self.second_norm(x)), approximate=self.gelu)
        return x + self.shrink(hidden * self.damping if self.training else hidden)


class Gpt(nn.Module):
    def __init__(self, split=False):
        super().__init__()
        self.stack = nn.Sequential(Layer(split), Layer(split))
        self.tokens, self.places = (
            nn.Embedding(VOCABULARY, WIDTH),
            nn.Parameter(torch.zeros(1, POSITIONS, WIDTH)),
        )
        self.last_norm, self.head = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, VOCABULARY, bias=False)
        self.head.weight = self.tokens.weight

    def forward(self, x, y):
        logits = self.head(self.last_norm(self.stack(self.tokens(x) + self.places[:, : x.shape[1]])))
        return logits, functional.cross_entropy(logits.flatten(0, 1), y.flatten(), ignore_index=-1)


def build(split=False, **changes):
    model, text = Gpt(split), torch.randint(VOCABULARY, (3, 9))
    vars(model.stack[1]).update(changes)
    return model, (text[:, :-1], text[:, 1:])


def split():
    """It has three projections, and the scale of attention is folded into the first."""
    return build(split=True)


NAMES = {"ln_1": "first_norm", "ln_2": "second_norm", "attn.c_proj": "mix", "mlp.c_fc": "expand"}
NAMES |= {"mlp.c_proj": "shrink", "h": "stack", "wte": "tokens", "ln_f": "last_norm", "lm_head": "head"}


@torch.no_grad()
def convert(state):
    converted = {"places": state.pop("transformer.wpe.weight")[None]}
    for name, tensor in state.items():
        tensor = tensor.detach().T if ".c_" in name and tensor.dim() == 2 else tensor.data
        name = "." + name.removeprefix("transformer.")
        for old, new in NAMES.items():
            name = name.replace(f".{old}.", f".{new}.")
        if "c_attn" not in name:
            converted[name[1:]] = tensor
            continue
        for index, part in enumerate(tensor.chunk(3)):
            scale = (WIDTH // HEADS) ** -0.5 if index == 0 else 1
            converted[name[1:].replace("attn.c_attn", f"inward.{index}")] = part * scale
    return converted
