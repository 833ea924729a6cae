"""Short hashes, by which a resumed run recognises its data and its weights."""

import hashlib

import torch
from torch import Tensor


def digest(*tensors: Tensor) -> str:
    """The first tensor's shape, and a hash of all their bytes."""
    checksum = hashlib.sha256()
    for tensor in tensors:
        flat = tensor.detach().cpu().flatten().contiguous()
        if len(flat):
            checksum.update(flat.view(torch.uint8).numpy().data)
    return f'{list(tensors[0].shape) if tensors else []} #{checksum.hexdigest()[:12]}'


def text_digest(value: object) -> str:
    """A hash of how a value prints."""
    return f'#{hashlib.sha256(str(value).encode()).hexdigest()[:12]}'
