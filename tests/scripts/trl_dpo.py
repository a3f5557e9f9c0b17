"""TRL's DPO, which turns checkpointing off and on again. With --bad, dropout is not replayed."""

import sys

from datasets import Dataset
from peft import LoraConfig
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast
from trl import DPOConfig, DPOTrainer

words = ["<eos>", "is", "even", "odd", *map(str, range(64))]
splitter = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, "<eos>"))
splitter.pre_tokenizer = pre_tokenizers.Whitespace()
tokenizer = PreTrainedTokenizerFast(tokenizer_object=splitter, eos_token="<eos>", pad_token="<eos>")
sizes = {"hidden_size": 64, "intermediate_size": 256, "num_hidden_layers": 2, "num_attention_heads": 4}
pairs = [{"prompt": f"{number} is", "chosen": " even", "rejected": " odd"} for number in range(0, 64, 2)]
config = DPOConfig(
    output_dir="out",
    num_train_epochs=1000,
    per_device_train_batch_size=4,
    warmup_steps=10,
    gradient_checkpointing=True,
    gradient_checkpointing_kwargs={"use_reentrant": False, "preserve_rng_state": "--bad" not in sys.argv},
    disable_dropout=False,
    bf16=False,
    use_cpu=True,
    report_to="none",
)
DPOTrainer(
    model=LlamaForCausalLM(LlamaConfig(vocab_size=len(words), **sizes)),
    args=config,
    train_dataset=Dataset.from_list(pairs),
    processing_class=tokenizer,
    peft_config=LoraConfig(r=4, lora_dropout=0.1, target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM"),
).train()
