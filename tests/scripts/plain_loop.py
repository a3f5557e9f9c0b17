"""A loop at top level with no seed, a shuffled loader with workers, clipping and a warm-up from zero."""

import argparse
import random
import time

import numpy as np
import torch
from tiny import Net, dataset

parser = argparse.ArgumentParser()
parser.add_argument("--fault", default="")
parser.add_argument("--checkpoint-dir", default="saved")
parser.add_argument("--reentrant", action="store_true")
parser.add_argument("--scaler", action="store_true")
parser.add_argument("--fused", action="store_true")
args = parser.parse_args()

model = Net(args.fault, reentrant=args.reentrant)
temperature = torch.ones((), requires_grad=True)
optimizers = [
    torch.optim.AdamW([*model.embed.parameters(), *model.blocks.parameters()], fused=args.fused),
    torch.optim.SGD([*model.head.parameters(), temperature], lr=0.1, fused=args.fused),
]
warmup = torch.optim.lr_scheduler.LambdaLR(optimizers[0], lambda step: min(step / 100, 1))
scaler = torch.amp.GradScaler("cpu", init_scale=2.0**24, enabled=args.scaler)
loader = torch.utils.data.DataLoader(dataset(), batch_size=64, shuffle=True, num_workers=2)
generator = np.random.default_rng()
durations = []
while True:
    for index, (inputs, targets) in enumerate(loader):
        start = time.time()
        inputs = inputs * random.uniform(0.9, 1.1) + np.random.normal() + generator.normal()
        with torch.autocast("cpu", torch.float16, enabled=args.scaler):
            loss = torch.nn.functional.mse_loss(model(inputs) * temperature, targets)
        scaler.scale(loss / 2).backward()
        if index % 2 == 0:
            continue
        for optimizer in optimizers:
            scaler.unscale_(optimizer)
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        for optimizer in optimizers:
            scaler.step(optimizer)
            optimizer.zero_grad()
        scaler.update()
        warmup.step()
        durations.append(time.time() - start)
