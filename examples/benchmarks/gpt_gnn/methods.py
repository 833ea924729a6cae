"""The benchmark's rows: each makes the encoder that fine-tuning starts from."""

from functools import partial

import torch

from torch_geometric_ndls import (
    GPTGNN,
    GraphAutoencoder,
    GraphInfomax,
    HGTEncoder,
    PrepareGraph,
    UnsupervisedSAGE,
    pretrain,
)


def new_encoder(problem, graph, seed):
    torch.manual_seed(seed)
    return HGTEncoder.for_graph(graph, PrepareGraph(problem.time_attr))


def scratch(problem, folder, seed, **_):
    return new_encoder(problem, problem.graph, seed)


def pretrained(problem, folder, seed, objective=GPTGNN, **settings):
    if not folder.exists():
        settings |= {'objective': objective, 'time_attr': problem.time_attr}
        model = pretrain(problem.pretrain_graph, problem.targets, seed=seed, **settings)
        model.save(folder)
    return objective.load(folder)


METHODS = {
    'scratch': scratch,
    'gpt-gnn': pretrained,
    'no-closed-form': partial(pretrained, closed_form=False),
    'text': partial(pretrained, text_attr='title'),
    'gae': partial(pretrained, objective=GraphAutoencoder),
    'sage': partial(pretrained, objective=UnsupervisedSAGE),
    'infomax': partial(pretrained, objective=GraphInfomax),
    'attributes': partial(pretrained, attribute_weight=1),
    'no-separation': partial(pretrained, attribute_weight=1, separate_nodes=False),
    'edges': partial(pretrained, attribute_weight=0, queue_size=512),
    'no-queue': partial(pretrained, attribute_weight=0, queue_size=0),
}
