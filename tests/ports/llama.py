"""Llama written again, with other names. Each function but `build` plants one porting mistake."""

import torch
from torch import nn
from torch.nn import functional

WIDTH, HEADS, INNER, VOCABULARY = 32, 4, 64, 128


class Norm(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(WIDTH))
        self.epsilon, self.scale = 1e-6, lambda scale: scale

    def forward(self, x):
        return x / self.scale((x.square().mean(-1, keepdim=True) + self.epsilon).sqrt()) * self.weight


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        for name in "qkvo":
            self.add_module(f"{name}_proj", nn.Linear(WIDTH, WIDTH, bias=False))
        self.interleaved, self.keys = False, lambda keys: keys

    def rotate(self, x):
        half = x.shape[-1] // 2
        angles = torch.arange(x.shape[-2])[:, None] * 1e4 ** (-torch.arange(half) / half)
        a, b = (x[..., 0::2], x[..., 1::2]) if self.interleaved else x.chunk(2, -1)
        return torch.cat([a * angles.cos() - b * angles.sin(), b * angles.cos() + a * angles.sin()], -1)

    def forward(self, x, visible):
        q, k, v = (
            projected.unflatten(-1, (HEADS, -1)).transpose(1, 2)
            for projected in (self.q_proj(x), self.keys(self.k_proj(x)), self.v_proj(x))
        )
        mixed = functional.scaled_dot_product_attention(self.rotate(q), self.rotate(k), v, visible)
        return self.o_proj(mixed.transpose(1, 2).flatten(2))


class Mlp(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate_proj, self.up_proj = (nn.Linear(WIDTH, INNER, bias=False) for _ in range(2))
        self.down_proj, self.act_fn = nn.Linear(INNER, WIDTH, bias=False), nn.GELU()

    def forward(self, x):
        return self.down_proj(self.act_fn(self.gate_proj(x)) * self.up_proj(x))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.self_attn, self.mlp = Attention(), Mlp()
        self.input_layernorm, self.post_attention_layernorm = Norm(), Norm()

    def forward(self, x, visible):
        x = x + self.self_attn(self.input_layernorm(x), visible)
        return x + self.mlp(self.post_attention_layernorm(x))


class Llama(nn.Module):
    def __init__(self):
        super().__init__()
        self.lm_head = nn.Linear(WIDTH, VOCABULARY, bias=False)
        self.embed_tokens = nn.Embedding(VOCABULARY, WIDTH)
        self.embed_tokens.weight = self.lm_head.weight
        self.blocks, self.norm = nn.ModuleList([Block(), Block()]), Norm()

    def forward(self, input_ids, attention_mask, labels):
        length = input_ids.shape[1]
        visible = attention_mask.bool()[:, None, None] & torch.ones(length, length).tril().bool()
        hidden = self.embed_tokens(input_ids)
        for block in self.blocks:
            hidden = block(hidden, visible)
        logits = self.lm_head(self.norm(hidden))
        return functional.cross_entropy(logits[:, :-1].flatten(0, 1), labels[:, 1:].flatten()), logits


def build():
    ids = torch.randint(VOCABULARY, (2, 10))
    return Llama(), {"input_ids": ids, "attention_mask": torch.ones_like(ids), "labels": ids}


def planted(path, name, value):
    model, inputs = build()
    setattr(model.get_submodule(path), name, value)
    return model, inputs


def large_epsilon():
    return planted("blocks.1.post_attention_layernorm", "epsilon", 1e-5)


def tanh_gelu():
    return planted("blocks.1.mlp.act_fn", "approximate", "tanh")


def interleaved_rotary():
    return planted("blocks.1.self_attn", "interleaved", True)


def untied_embeddings():
    return planted("lm_head", "weight", nn.Parameter(torch.zeros(VOCABULARY, WIDTH)))


def detached_scale():
    return planted("blocks.1.input_layernorm", "scale", torch.detach)


def detached_keys():
    return planted("blocks.0.self_attn", "keys", torch.detach)
