"""This process's place among those that train together, which may be alone."""

import torch
import torch.distributed as dist


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def num_ranks() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def on_any_rank(flag: bool, device: torch.device) -> bool:
    if not dist.is_initialized():
        return flag
    count = torch.tensor(int(flag), device=device)
    dist.all_reduce(count)
    return bool(count)
