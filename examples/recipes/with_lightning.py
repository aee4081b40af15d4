"""Lightning.

switchsum run -n 4 -- python examples/recipes/with_lightning.py
"""

import os

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.strategies import DDPStrategy
from task import dataset, network, report
from torch import Tensor
from torch.utils.data import DataLoader

import switchsum.torch  # noqa: F401 - registers the backend


class Classifier(LightningModule):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.network = network()

    def training_step(self, batch: list[Tensor]) -> Tensor:
        return torch.nn.functional.cross_entropy(self.network(batch[0]), batch[1])

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), 0.01)


ranks, on_host = int(os.environ["WORLD_SIZE"]), int(os.environ["LOCAL_WORLD_SIZE"])
trainer = Trainer(
    strategy=DDPStrategy(process_group_backend="switchsum"),
    accelerator="cpu",
    num_nodes=ranks // on_host,
    devices=on_host,
    max_epochs=1,
    barebones=True,
)
model = Classifier()
trainer.fit(model, DataLoader(dataset(), 16))
report(model.network)
