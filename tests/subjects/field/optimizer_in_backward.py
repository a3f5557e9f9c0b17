"""The optimizer steps from a hook on each gradient and then drops it. One block is used in two
regions, so a reentrant backward steps it between their recomputations."""

from scaffold import Stack, twins


def descend(parameter):
    parameter.data.add_(parameter.grad, alpha=-0.1)
    parameter.grad = None


class Model(Stack):
    def __init__(self, fixed):
        super().__init__(fixed)
        for parameter in self.parameters():
            parameter.register_post_accumulate_grad_hook(descend)

    def forward(self, x):
        h = self.stem(x)
        for block in self.blocks if self.fixed else [*self.blocks, self.blocks[0]]:
            h = h + self.run(block, h)
        return h.square().mean()


build, build_fixed = twins(Model)
