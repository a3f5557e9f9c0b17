"""The model and data of the test scripts. `fault` names what its checkpointing gets wrong."""

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


class Block(nn.Module):
    def __init__(self, width, fault=""):
        super().__init__()
        self.norm = nn.BatchNorm1d(width) if fault == "batch-norm" else nn.LayerNorm(width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.dropout = nn.Dropout(0.1)

    def forward(self, hidden):
        return hidden + self.down(self.dropout(torch.relu(self.up(self.norm(hidden)))))


class Net(nn.Module):
    def __init__(self, fault="", width=32, depth=3, reentrant=False):
        super().__init__()
        self.embed = nn.Linear(width, width).requires_grad_(fault != "frozen")
        self.blocks = nn.ModuleList(Block(width, fault) for _ in range(depth))
        if fault == "shared":
            self.blocks[-1] = self.blocks[0]
        self.head = nn.Linear(width, width)
        self.options = {
            "use_reentrant": reentrant or fault in ("frozen", "shared"),
            "preserve_rng_state": fault != "rng",
        }

    def forward(self, inputs):
        hidden = self.embed(inputs)
        for block in self.blocks:
            hidden = checkpoint(block, hidden, **self.options)
        return self.head(hidden)


def dataset(width=32, rows=4096):
    return torch.utils.data.TensorDataset(torch.randn(rows, width), torch.randn(rows, width))
