"""Runs a test's module as a script on two processes."""

import gc
import subprocess
import sys
import time
import weakref
from contextlib import contextmanager
from pathlib import Path

import torch.distributed as dist


def torchrun(module, *args):
    command = [sys.executable, '-m', 'torch.distributed.run', '--nproc-per-node=2']
    command += ['--standalone', '--local-addr=127.0.0.1', '-m', module, *args]
    subprocess.run(command, check=True, timeout=280, cwd=Path(__file__).parents[1])


@contextmanager
def process_group(*args, **kwargs):
    """Fails if anything still refers to the group at the end.

    Gloo's threads live as long as the group, and one that outlives the interpreter
    aborts the process now and then. A lucky garbage collection must not hide that.
    """
    gc.disable()
    dist.init_process_group('gloo', *args, **kwargs)
    group = weakref.ref(dist.group.WORLD)
    yield
    # torch 2.7 holds the GIL while it joins Gloo's threads, and hangs if one of them
    # has yet to free the last collective's tensors. A barrier does not wait for that.
    time.sleep(0.5)
    dist.destroy_process_group()
    assert group() is None
