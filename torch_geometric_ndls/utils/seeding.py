"""Keeps training apart from the caller's global state, and from other threads."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch

# torch's generators are global, so threads take turns at them.
_turn = threading.RLock()


def _forget_other_threads() -> None:
    global _turn
    _turn = threading.RLock()


if hasattr(os, 'register_at_fork'):
    os.register_at_fork(after_in_child=_forget_other_threads)


@contextmanager
def seeded(*keys: int, device: torch.device | None = None) -> Iterator[None]:
    """Seeds torch's generators from ``keys``, and puts their state back afterwards.

    One thread at a time is inside, so never wait there for another that seeds.
    """
    entropy = [len(keys), *(int(key) % 2**64 for key in keys)]
    seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
    if device is None or device.type == 'cpu':
        with _turn, torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            yield
    else:
        with _turn, torch.random.fork_rng(devices=[device], device_type=device.type):
            torch.default_generator.manual_seed(seed)
            state = torch.Generator(device).manual_seed(seed).get_state()
            torch.get_device_module(device).set_rng_state(state, device)
            yield


@contextmanager
def without_autocast() -> Iterator[None]:
    """Undoes a caller's autocast, on the CPU and on the accelerator."""
    accelerator = torch.accelerator.current_accelerator()
    with ExitStack() as stack:
        for kind in ('cpu', *([accelerator.type] if accelerator else [])):
            if torch.amp.is_autocast_available(kind):
                stack.enter_context(torch.autocast(kind, enabled=False))
        yield


@contextmanager
def training_scope() -> Iterator[None]:
    """Undoes a caller's ``inference_mode``, ``no_grad`` and autocast."""
    with torch.inference_mode(False), torch.enable_grad(), without_autocast():
        yield
