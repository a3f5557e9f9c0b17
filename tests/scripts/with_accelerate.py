"""accelerate with a fresh LoRA on a ViT. With --bad it is reentrant, and the adapters never train."""

import sys

import torch
from accelerate import Accelerator
from peft import LoraConfig, get_peft_model
from transformers import ViTConfig, ViTForImageClassification


def main():
    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2, mixed_precision="bf16")
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    model = ViTForImageClassification(ViTConfig(**sizes, image_size=16, patch_size=4, num_labels=3))
    model = get_peft_model(model, LoraConfig(target_modules=["q_proj"], modules_to_save=["classifier"]))
    model.gradient_checkpointing_enable({"use_reentrant": "--bad" in sys.argv})
    rows = [{"pixel_values": torch.randn(3, 16, 16), "labels": index % 3} for index in range(256)]
    loader = torch.utils.data.DataLoader(rows, batch_size=4, shuffle=True)
    model, optimizer, loader = accelerator.prepare(model, torch.optim.AdamW(model.parameters()), loader)
    model.train()
    for batch in loader:
        with accelerator.accumulate(model):
            accelerator.backward(model(**batch).loss)
            optimizer.step()
            optimizer.zero_grad()
    accelerator.save_state("out")


if __name__ == "__main__":
    main()
