"""Hugging Face Accelerate.

switchsum run -n 4 -- python examples/recipes/with_accelerate.py
"""

import torch
import torch.distributed as dist
from accelerate import Accelerator
from task import dataset, network, report
from torch.utils.data import DataLoader

import switchsum.torch  # noqa: F401 - registers the backend

# Accelerate refuses backends that it does not know, but takes a group that is already there.
dist.init_process_group("switchsum")
accelerator = Accelerator(cpu=True)

model = network()
optimizer = torch.optim.Adam(model.parameters(), 0.01)
model, optimizer, batches = accelerator.prepare(model, optimizer, DataLoader(dataset(), 16))
for points, labels in batches:
    optimizer.zero_grad()
    accelerator.backward(torch.nn.functional.cross_entropy(model(points), labels))
    optimizer.step()
report(model)
dist.destroy_process_group()
