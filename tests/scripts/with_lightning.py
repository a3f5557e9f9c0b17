"""Lightning, whose optimizer runs the forward and the backward in a closure."""

import sys

import lightning
import torch
from tiny import Net, dataset


class Task(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = Net("batch-norm" if "--bad" in sys.argv else "")

    def training_step(self, batch, index):
        loss = torch.nn.functional.mse_loss(self.net(batch[0]), batch[1])
        self.log("loss", loss)
        return loss

    def validation_step(self, batch, index):
        self.log("validation", torch.nn.functional.mse_loss(self.net(batch[0]), batch[1]))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


if __name__ == "__main__":
    loader = torch.utils.data.DataLoader(dataset(), batch_size=64, shuffle=True)
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=2 if "--ddp" in sys.argv else 1,
        max_epochs=1000,
        accumulate_grad_batches=2,
        gradient_clip_val=0.5,
    )
    trainer.fit(Task(), loader, torch.utils.data.DataLoader(dataset(rows=64), batch_size=32))
