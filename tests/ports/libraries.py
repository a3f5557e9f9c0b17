"""Pairs of models from libraries, each small enough to be checked in seconds."""

import re

import timm
import torch
import torchvision
import transformers


def images(key):
    return {key: torch.randn(4, 3, 32, 32)}


def timm_vit():
    sizes = {"img_size": 32, "patch_size": 8, "embed_dim": 48, "depth": 2, "num_heads": 3, "num_classes": 5}
    return timm.models.VisionTransformer(**sizes, drop_path_rate=0.1), images("x")


def transformers_vit(layer_norm_eps=1e-6):
    sizes = {"hidden_size": 48, "intermediate_size": 192, "num_hidden_layers": 2, "num_attention_heads": 3}
    config = transformers.ViTConfig(
        **sizes, image_size=32, patch_size=8, num_labels=5, layer_norm_eps=layer_norm_eps
    )
    return transformers.ViTForImageClassification(config), images("pixel_values") | {
        "labels": torch.arange(4)
    }


def transformers_vit_with_its_own_epsilon():
    return transformers_vit(1e-12)


def vit_to_timm(state):
    names = {
        "vit.embeddings.cls_token": "cls_token",
        "vit.embeddings.position_embeddings": "pos_embed",
        "vit.embeddings.patch_embeddings.projection": "patch_embed.proj",
        "vit.layers": "blocks",
        "layernorm_before": "norm1",
        "layernorm_after": "norm2",
        "attention.o_proj": "attn.proj",
        "attention.q_proj": "attn.qkv",
        "vit.layernorm": "norm",
        "classifier": "head",
    }
    for name in [name for name in state if "q_proj" in name]:
        state[name] = torch.cat([state.pop(name.replace("q_proj", f"{part}_proj")) for part in "qkv"])
    pattern = re.compile("|".join(map(re.escape, names)))
    return {pattern.sub(lambda found: names[found[0]], name): tensor for name, tensor in state.items()}


def torchvision_resnet():
    return torchvision.models.ResNet(torchvision.models.resnet.BasicBlock, [1] * 4, num_classes=5), images(
        "x"
    )


def torchvision_resnet_with_another_momentum():
    model, inputs = torchvision_resnet()
    model.layer2[0].bn1.momentum = 0.01
    return model, inputs


def transformers_resnet():
    config = transformers.ResNetConfig(
        depths=[1] * 4, hidden_sizes=[64, 128, 256, 512], layer_type="basic", num_labels=5
    )
    return transformers.ResNetForImageClassification(config), images("pixel_values")
