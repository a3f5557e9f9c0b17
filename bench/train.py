"""A Trainer script for the benchmark of `gradparity exec`: train.py WIDTH STEPS on|off."""

import sys
import tempfile

import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

width, steps = map(int, sys.argv[1:3])
sizes = {"hidden_size": width, "intermediate_size": 3 * width, "num_hidden_layers": 8, "vocab_size": 8000}
model = LlamaForCausalLM(LlamaConfig(**sizes, num_attention_heads=8))
rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(8000, (64, 128))]
with tempfile.TemporaryDirectory() as folder:
    arguments = TrainingArguments(
        folder,
        max_steps=steps,
        per_device_train_batch_size=4,
        gradient_checkpointing=sys.argv[3] == "on",
        save_strategy="no",
        report_to="none",
        use_cpu=True,
    )
    Trainer(model, arguments, train_dataset=rows).train()
