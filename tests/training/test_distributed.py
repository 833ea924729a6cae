import sys
from pathlib import Path

import torch
import torch.distributed as dist

from tests.graphs import CITES, QUICK, VENUE, academic, same_weights, small_encoder
from tests.ranks import process_group, torchrun
from torch_geometric_ndls import GPTGNN, FineTuned, NeighborRanking, finetune, pretrain


def train(folder):
    graph = academic()
    # One citation, so that most batches lack the relation.
    graph[CITES].edge_index = graph[CITES].edge_index[:, 40:41]
    settings = {**QUICK, 'max_steps': 9, 'eval_every': 5, 'width': 8, 'depth': 1}
    encoder = small_encoder(graph, 'year', num_layers=2)
    model = pretrain(
        graph,
        'paper',
        encoder=encoder,
        max_time=2005,
        checkpoint_dir=folder,
        **settings,
    )
    task = NeighborRanking(VENUE)
    return model, finetune(model.encoder, graph, task, smooth_labels=False, **settings)


def test_two_ranks_end_with_equal_weights(tmp_path):
    torchrun('tests.training.test_distributed', tmp_path)

    alone = train(None)
    for cls, single in zip((GPTGNN, FineTuned), alone, strict=True):
        first, second = (
            cls.load(tmp_path / f'{cls.__name__}{rank}') for rank in (0, 1)
        )
        assert same_weights(first, second)
        assert not same_weights(first, single)
    assert same_weights(*(GPTGNN.load(tmp_path / f) for f in ('checkpoint', 'GPTGNN1')))


if __name__ == '__main__':
    with process_group():
        torch.manual_seed(dist.get_rank())
        out = Path(sys.argv[1])
        for model in train(out / 'checkpoint'):
            model.save(out / f'{type(model).__name__}{dist.get_rank()}')
