"""For torchrun: zero.py STAGE [FAULT], with DeepSpeed's ZeRO and two parameter groups."""

import sys

import deepspeed
import torch
from tiny import Net

# Its shared-memory all-reduce takes minutes to compile.
deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
deepspeed.init_distributed("gloo")
model = Net("".join(sys.argv[2:]))
trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
groups = [{"params": [parameter for parameter in trained if parameter.dim() == dim]} for dim in (1, 2)]
config = {
    "train_micro_batch_size_per_gpu": 256,
    "gradient_accumulation_steps": 2,
    "gradient_clipping": 1.0,
    "zero_optimization": {"stage": int(sys.argv[1])},
}
engine = deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(groups), config=config)[0]
while True:
    inputs, targets = torch.randn(2, 256, 32)
    engine.backward(torch.nn.functional.mse_loss(engine(inputs), targets))
    engine.step()
