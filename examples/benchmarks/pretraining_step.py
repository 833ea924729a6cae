"""Where the time of one pre-training step goes, on the papers before 2014."""

import argparse
import sys
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

import torch

from torch_geometric_ndls import (
    GPTGNN,
    BudgetSampler,
    PrepareGraph,
    Sampling,
    transfer_split,
)
from torch_geometric_ndls.objectives.objective import BatchEmbeddings
from torch_geometric_ndls.sampler.batch import sample_batch

sys.path.append(str(Path(__file__).parents[1]))
from acl import TIMES, load_acl

WARM_UP = 5


def time_steps(graph, steps, bf16, **settings):
    """The median milliseconds of each stage."""
    torch.manual_seed(0)
    model = GPTGNN.for_graph(graph, 'paper', prepare=PrepareGraph('year'), **settings)
    model.steps += 1000  # Opens the whole queue.
    prepared, sampling = model.prepare(graph), Sampling()
    sampler = BudgetSampler(prepared, sampling.width, sampling.depth)
    masker = model.masker(graph, prepared=prepared)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    embed_batch, laps, clock = model.embed_batch, defaultdict(list), [0.0]

    def lap(stage):
        before, clock[0] = clock[0], time.perf_counter()
        laps[stage].append(1000 * (clock[0] - before))

    for _ in range(WARM_UP + steps):
        targets = torch.randperm(graph['paper'].num_nodes)[: sampling.batch_size]
        clock[0] = time.perf_counter()
        batch = sample_batch(prepared, sampler, {'paper': targets})
        lap('Sampling and gathering')
        batch = masker(batch, targets)
        lap('Masking')
        with torch.autocast('cpu', torch.bfloat16, enabled=bf16):
            z = embed_batch(batch)
            lap('Encoder, forward')
            # Cuts the autograd graph, so that each half's backward pass is timed.
            outputs = [z.targets, z.attribute_nodes, *z.candidates.values()]
            cut = [output.detach().requires_grad_() for output in outputs]
            z = BatchEmbeddings(*cut[:2], dict(zip(z.candidates, cut[2:], strict=True)))
            model.embed_batch = lambda _, z=z: z
            loss = model(batch)['loss']
        loss.backward()
        lap('Losses, forward and backward')
        torch.autograd.backward(outputs, [part.grad for part in cut])
        lap('Encoder, backward')
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        lap('Clipping and AdamW')
    return {stage: median(times[WARM_UP:]) for stage, times in laps.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--root', type=Path, default=Path('data'))
    parser.add_argument('--steps', type=int, default=30)
    args = parser.parse_args()
    split = transfer_split(load_acl(args.root), 'paper', times=TIMES, time_attr='year')
    for name, bf16, settings in [
        ('Default', False, {}),
        ('bf16', True, {}),
        ('Text', False, {'text_attr': 'title'}),
    ]:
        stages = time_steps(split.pretrain, args.steps, bf16, **settings)
        total = sum(stages.values())
        print(f'{name}: {total:.0f} ms a step on {torch.get_num_threads()} threads')
        for stage, milliseconds in stages.items():
            print(f'  {stage:<30}{milliseconds:6.1f} ms {milliseconds / total:4.0%}')


if __name__ == '__main__':
    main()
