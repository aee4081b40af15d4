"""What the training recipes share: a small task, and a check that the ranks agree."""

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.utils.data import TensorDataset


def network() -> nn.Sequential:
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(16, 256), nn.ReLU(), nn.Linear(256, 4))


def dataset() -> TensorDataset:
    """Points, each labelled with the greatest of its first four coordinates."""
    points = torch.randn(4096, 16, generator=torch.Generator().manual_seed(0))
    return TensorDataset(points, points[:, :4].argmax(1))


@torch.no_grad()
def report(model: nn.Module) -> None:
    points, labels = dataset().tensors
    scores: Tensor = model(points)
    firsts = scores.clone()
    dist.broadcast(firsts, 0)
    assert scores.equal(firsts), "the ranks' models differ"
    if dist.get_rank() == 0:
        accuracy = (scores.argmax(1) == labels).float().mean()
        print(f"{dist.get_world_size()} ranks on {dist.get_backend()}: accuracy {accuracy:.1%}")
