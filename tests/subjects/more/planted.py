"""A healthy BART with tied weights, and small faults that come on with its checkpointing."""

from functools import partial

import torch
from transformers import BartConfig, BartForConditionalGeneration

SMALL = 1 + 1e-4


def planted(plant, loss_factor=1.0, faint_layer=False):
    config = BartConfig(
        vocab_size=64,
        d_model=16,
        encoder_layers=2,
        decoder_layers=2,
        encoder_attention_heads=2,
        decoder_attention_heads=2,
        encoder_ffn_dim=32,
        decoder_ffn_dim=32,
        max_position_embeddings=16,
        init_std=0.2,
    )
    model = BartForConditionalGeneration(config)
    assert model.lm_head.weight is model.model.shared.weight
    if faint_layer:
        model.model.decoder.layers[0].fc2.weight.data *= 1e-11

    def enable(model, use_reentrant):
        model.gradient_checkpointing_enable({"use_reentrant": use_reentrant})
        plant(model.model)

    return {
        "model": model,
        "inputs": {"input_ids": torch.randint(3, 64, (3, 8)), "labels": torch.randint(3, 64, (3, 6))},
        "loss": lambda model, batch: loss_factor * model(**batch).loss,
        "enable_checkpointing": enable,
    }


def scale_gradient(name, factor, model):
    model.get_parameter(name).register_hook(lambda gradient: gradient * factor)


def scale_one_element(model):
    def hook(gradient):
        changed = gradient.clone()
        changed.view(-1)[gradient.abs().argmax()] *= SMALL
        return changed

    model.encoder.layers[1].fc1.weight.register_hook(hook)


def scale_encoder_gradient(model):
    def hook(module, inputs, output):
        output.last_hidden_state.register_hook(lambda gradient: gradient * SMALL)

    model.encoder.register_forward_hook(hook)


healthy = partial(planted, lambda model: None)
healthy_and_tiny = partial(planted, lambda model: None, 1e-11)
healthy_with_a_faint_layer = partial(planted, lambda model: None, faint_layer=True)
in_the_tied_weight = partial(planted, partial(scale_gradient, "shared.weight", SMALL))
in_one_element = partial(planted, scale_one_element)
in_the_encoder_output = partial(planted, scale_encoder_gradient)
in_tiny_gradients = partial(planted, partial(scale_gradient, "encoder.layers.0.fc1.weight", SMALL), 1e-11)
in_a_faint_layer = partial(
    planted, partial(scale_gradient, "decoder.layers.0.fc1.weight", SMALL), faint_layer=True
)
