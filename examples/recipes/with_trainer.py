"""Hugging Face Trainer.

switchsum run -n 4 -- python examples/recipes/with_trainer.py
"""

import tempfile

import torch.distributed as dist
from task import dataset, network, report
from torch import Tensor, nn
from transformers import Trainer, TrainingArguments

import switchsum.torch  # noqa: F401 - registers the backend


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.network = network()

    def forward(self, points: Tensor, labels: Tensor) -> dict[str, Tensor]:
        return {"loss": nn.functional.cross_entropy(self.network(points), labels)}


# Trainer refuses `ddp_backend="switchsum"`, but takes a group that is already there.
dist.init_process_group("switchsum")

model = Classifier()
rows = [{"points": it, "labels": label} for it, label in zip(*dataset().tensors, strict=True)]
with tempfile.TemporaryDirectory() as folder:
    arguments = TrainingArguments(
        folder, use_cpu=True, num_train_epochs=1, learning_rate=0.01, save_strategy="no"
    )
    Trainer(model, arguments, train_dataset=rows).train()
report(model.network)
dist.destroy_process_group()
