"""Adds unfinished runs of `finetune` to `v1`. Like `write_v1.py`, it needs 0.1.0."""

import sys
from contextlib import suppress
from pathlib import Path

import torch_geometric_ndls as ndls

sys.path.append(str(Path(__file__).parent))
from cases import CHECKPOINT, FINETUNING, citations
from write_v1 import FOLDER, stop_early

for name, make_encoder in FINETUNING.items():
    options = {**CHECKPOINT, 'checkpoint_dir': FOLDER / name, 'callback': stop_early}
    with suppress(InterruptedError):
        ndls.finetune(make_encoder(), citations(), ndls.NodeClassification(), **options)
