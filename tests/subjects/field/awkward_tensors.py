"""Healthy models with a tensor subclass, a jagged tensor and a full-graph compile."""

import torch
from scaffold import Net, batch


def build():
    """A buffer that is a wrapper subclass."""
    from torch.testing._internal.two_tensor import TwoTensor

    model = Net()
    model.register_buffer("pair", TwoTensor(torch.randn(4), torch.randn(4)))
    return model, batch()


def build_jagged():
    class Jagged(Net):
        def forward(self, x):
            return self.body(self.stem(x))

    return Jagged(), (torch.nested.nested_tensor([torch.randn(n, 8) for n in (20, 45)], layout=torch.jagged),)


def build_fullgraph():
    return torch.compile(Net(), backend="aot_eager", fullgraph=True), batch()
