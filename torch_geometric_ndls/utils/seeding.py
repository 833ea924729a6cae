from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


@contextmanager
def seeded(*keys: int, device: torch.device | None = None) -> Iterator[None]:
    """Seeds torch's generators from ``keys``, and puts their state back afterwards."""
    entropy = [len(keys), *(int(key) % 2**64 for key in keys)]
    seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
    if device is None or device.type == 'cpu':
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            yield
    else:
        with torch.random.fork_rng(devices=[device], device_type=device.type):
            torch.default_generator.manual_seed(seed)
            state = torch.Generator(device).manual_seed(seed).get_state()
            torch.get_device_module(device).set_rng_state(state, device)
            yield
