"""Healthy. A batch with a repeated row would give a distance of zero, and a gradient of NaN."""

import torch
from scaffold import Net, batch


class Spreading(Net):
    def forward(self, x):
        z = self.body(self.stem(x)).float().mean(1)
        i, j = torch.triu_indices(len(z), len(z), 1)
        return -(z[i] - z[j]).square().sum(-1).sqrt().mean()


def build():
    return Spreading(), batch()
