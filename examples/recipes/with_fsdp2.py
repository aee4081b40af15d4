"""FSDP2.

switchsum run -n 4 -- python examples/recipes/with_fsdp2.py
"""

import torch
import torch.distributed as dist
from task import dataset, network, report
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader, DistributedSampler

import switchsum.torch  # noqa: F401 - registers the backend

dist.init_process_group("switchsum")
mesh = init_device_mesh("cpu", (dist.get_world_size(),))

model, rows = network(), dataset()
for module in (model[0], model[2], model):
    fully_shard(module, mesh=mesh)
optimizer = torch.optim.Adam(model.parameters(), 0.01)
for points, labels in DataLoader(rows, 16, sampler=DistributedSampler(rows)):
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(model(points), labels).backward()
    optimizer.step()
report(model)
dist.destroy_process_group()
