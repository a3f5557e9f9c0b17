"""transformers' Trainer, on a GPU if there is one. Its words choose: bad, fp16 and lora."""

import sys

import torch
from peft import LoraConfig, get_peft_model
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

sizes = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 3, "num_attention_heads": 4}
model = LlamaForCausalLM(LlamaConfig(**sizes, vocab_size=512, attention_dropout=0.1))
if "lora" in sys.argv:
    model = get_peft_model(model, LoraConfig(lora_dropout=0.1, task_type="CAUSAL_LM"))
has_gpu = torch.cuda.is_available()
arguments = TrainingArguments(
    "out",
    gradient_checkpointing=True,
    gradient_checkpointing_kwargs={"use_reentrant": False, "preserve_rng_state": "bad" not in sys.argv},
    per_device_train_batch_size=2,
    gradient_accumulation_steps=2,
    bf16=has_gpu and "fp16" not in sys.argv,
    fp16=has_gpu and "fp16" in sys.argv,
    report_to=[],
)
rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(512, (256, 1024 if has_gpu else 32))]
Trainer(model, arguments, train_dataset=rows).train()
