"""Models as their users set them up, with real libraries."""

import tempfile
from functools import partial

import torch
from peft import LoraConfig, get_peft_model
from scaffold import batch, llama_config, tokens
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import apply_activation_checkpointing
from torch.utils.checkpoint import checkpoint
from transformers import LlamaForCausalLM
from transformers.models.llama.modeling_llama import LlamaDecoderLayer


def llama(use_cache=False):
    return LlamaForCausalLM(llama_config(layers=4, attention_dropout=0.2, use_cache=use_cache))


def every_other_layer():
    model = llama()
    model.gradient_checkpointing_enable(every_n_layers=2)
    return model, tokens()


def without_random_state():
    model = llama()
    model.gradient_checkpointing_enable({"use_reentrant": False, "preserve_rng_state": False})
    return model, tokens()


def wrapped(use_cache=False):
    model = llama(use_cache)
    model.set_attn_implementation("eager")
    apply_activation_checkpointing(model, check_fn=lambda module: isinstance(module, LlamaDecoderLayer))
    return model, tokens()


wrapped_with_its_cache_on = partial(wrapped, use_cache=True)


def pretrained_with_adapters():
    with tempfile.TemporaryDirectory() as folder:
        llama().save_pretrained(folder)
        model = LlamaForCausalLM.from_pretrained(folder)
    return get_peft_model(model, LoraConfig(target_modules=["q_proj", "v_proj"])), tokens()


class Tower(nn.Module):
    """Its switch has timm's name and offers no choice of variant, as open_clip's does."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Linear(8, 16)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(16, 64), nn.Dropout(0.3), nn.GELU(), nn.Linear(64, 16)) for _ in range(3)
        )
        self.grad_checkpointing = False

    def set_grad_checkpointing(self, enable=True):
        self.grad_checkpointing = enable

    def run(self, block, hidden):
        return checkpoint(block, hidden, use_reentrant=False) if self.grad_checkpointing else block(hidden)

    def forward(self, x):
        hidden = self.stem(x)
        for block in self.blocks:
            hidden = hidden + self.run(block, hidden)
        return hidden


def no_choice_of_flavour():
    import timm  # noqa: F401

    return Tower(), batch()


def checkpointed_loss_and_a_broken_switch():
    class Broken(Tower):
        def run(self, block, hidden):
            keep = not self.grad_checkpointing
            return (
                block(hidden)
                if keep
                else checkpoint(block, hidden, use_reentrant=False, preserve_rng_state=keep)
            )

        def forward(self, x):
            return checkpoint(lambda y: y.exp().sin().tanh().mean(), super().forward(x), use_reentrant=False)

    return Broken(), batch()


def transposed_input_with_dropout():
    """An offloaded copy is contiguous, so the recomputation saves other tensors and torch raises."""

    class Transposing(Tower):
        def run(self, block, hidden):
            region = nn.Sequential(block[1], block)
            return super().run(region, hidden.transpose(0, 1)).transpose(0, 1)

    return Transposing(), batch()


def forty_batches():
    return {"model": Tower(), "batches": [(torch.randn(2, 32, 8),) for _ in range(40)]}


def always_recomputed_from_a_hook(shift=0.0):
    """No control can take this out: the gradients come only from the hook."""

    def loss(model, inputs):
        model.eval()
        with torch.no_grad():
            value = model(*inputs).square().mean().requires_grad_()

        def recompute(scale):
            with torch.enable_grad():
                (scale * model(inputs[0] + shift).square().mean()).backward()

        value.register_hook(recompute)
        return value

    return {"model": Tower(), "inputs": batch(), "loss": loss}


always_recomputed_wrongly = partial(always_recomputed_from_a_hook, shift=0.01)
