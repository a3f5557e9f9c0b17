"""Models that compile themselves, or that go wrong only once they are compiled."""

import os
import random
import time

import torch
from scaffold import Block, Net, NetWithoutSwitch, batch
from torch import nn
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils.checkpoint import checkpoint


def logging_backend(module, inputs):
    graphs = [part.graph for part in module.modules() if hasattr(part, "graph")]
    calls = [node for graph in graphs for node in graph.nodes if "call" in node.op]
    targets = [str(node.target).split(" at ")[0] for node in calls]
    with open(os.environ["GRAPH_LOG"], "a") as log:
        print(targets, file=log)
    return torch._dynamo.lookup_backend("aot_eager")(module, inputs)


class AlwaysOn(NetWithoutSwitch):
    """It has no flag, so only gradparity can make its regions plain calls."""

    def __init__(self, breaks=False):
        super().__init__(lambda: Block(0.2))
        self.breaks = breaks

    def body(self, hidden):
        for block in self.blocks:
            hidden = checkpoint(block, hidden, use_reentrant=False)
        return hidden

    def forward(self, x):
        hidden = self.stem(x)
        if self.breaks:
            torch._dynamo.graph_break()
        return self.body(hidden).square().mean()


def whole_graph():
    return torch.compile(AlwaysOn(), backend=logging_backend, fullgraph=True), batch()


def with_graph_break():
    return torch.compile(AlwaysOn(breaks=True), backend=logging_backend), batch()


def with_budget():
    torch._functorch.config.activation_memory_budget = 0.0
    return torch.compile(NetWithoutSwitch(Block), backend="aot_eager"), batch()


class BreaksInRegion(Block):
    def inner(self, x):
        hidden = self.branch(x)
        torch._dynamo.graph_break()
        return x + hidden

    def forward(self, x):
        return checkpoint(self.inner, x, use_reentrant=False) if self.checkpointing else self.inner(x)


def with_break_in_region():
    model = NetWithoutSwitch(BreaksInRegion)
    for block in model.blocks:
        block.checkpointing = True
    return model, batch()


class FastPath(Block):
    def forward(self, x):
        if statically_known_true(x.shape[1] == 32):
            return x + self.branch(x)
        return x + torch.cat([self.branch(half) for half in x.chunk(2)])


class TwoLengths(Net):
    """One compiled block gets two lengths, so Dynamo compiles a graph for any length in between."""

    def __init__(self):
        super().__init__(FastPath, depth=1)
        self.blocks[0].compile(backend="aot_eager")

    def forward(self, x):
        return super().forward(x) + super().forward(x[:, :20])


def two_lengths():
    return TwoLengths(), batch()


class Noisy(Block):
    @torch.compiler.disable
    def gain(self):
        return torch.tensor(random.uniform(0.5, 1.5))

    def forward(self, x):
        return x + self.branch(x * self.gain())


def noisy():
    return Net(Noisy, depth=2), batch()


def wrong_backend(module, inputs):
    """A compiler whose fault shows only in a graph with a region."""
    compiled = torch._dynamo.lookup_backend("aot_eager")(module, inputs)
    has_region = any("checkpoint" in str(node.target) for node in module.graph.nodes)
    return lambda *args: [each + (each - each.detach()) * has_region / 10 for each in compiled(*args)]


def miscompiled():
    return torch.compile(AlwaysOn(), backend=wrong_backend), batch()


def slow_backend(module, inputs):
    time.sleep(600 * any("checkpoint" in str(node.target) for node in module.graph.nodes))
    return module


def slow_to_compile():
    return torch.compile(AlwaysOn(), backend=slow_backend), batch()


class Counted(nn.Module):
    """Its side effect keeps the region out of the graph, so it runs eagerly only with checkpointing."""

    def __init__(self):
        super().__init__()
        self.block = Block(0.3)

    def forward(self, x):
        self.width = x.shape[-1] + 0
        return self.block(x)


def with_dropout():
    return Net(Counted, depth=1), batch()
