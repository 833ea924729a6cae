"""The benchmark's rows: each makes the encoder that fine-tuning starts from."""

import copy
from functools import partial

import torch

from torch_geometric_ndls import (
    GPTGNN,
    FineTuned,
    GraphAutoencoder,
    GraphInfomax,
    HGTEncoder,
    PrepareGraph,
    UnsupervisedSAGE,
    finetune,
    pretrain,
)

ABLATION_STEPS, LONG_STEPS = 300, 4000


def new_encoder(problem, graph, seed):
    torch.manual_seed(seed)
    prepare = PrepareGraph(problem.time_attr, problem.replace_features)
    return HGTEncoder.for_graph(graph, prepare)


def scratch(problem, folder, seed, **_):
    return new_encoder(problem, problem.graph, seed)


def pretrained(problem, folder, seed, objective=GPTGNN, adapt=None, **settings):
    """Pre-trains once for all seeds."""
    adapt = adapt or (lambda encoder: encoder)
    if not folder.exists():
        graph = problem.pretrain_graph
        encoder = adapt(new_encoder(problem, graph, seed=0))
        model = pretrain(
            graph, problem.targets, encoder=encoder, objective=objective, **settings
        )
        model.save(folder)
    return adapt(objective.load(folder).encoder)


def supervised(problem, folder, seed, max_steps=1000):
    """Learns the task itself on the pre-training part, for about as many steps."""
    if not folder.exists():
        graph = copy.copy(problem.pretrain_graph)
        store = graph[problem.targets]
        store.val_mask = torch.arange(store.num_nodes) % 32 == 0
        store.train_mask = ~store.val_mask
        settings = {'max_steps': max_steps, 'lr': 2e-3, 'smooth_labels': False}
        encoder = new_encoder(problem, graph, seed=0)
        finetune(encoder, graph, problem.task, **settings).save(folder)
    return FineTuned.load(folder).encoder


def without_messages(encoder):
    encoder.register_forward_pre_hook(lambda _, args: (args[0], {}))
    return encoder


short = partial(pretrained, max_steps=ABLATION_STEPS)
METHODS = {
    'scratch': scratch,
    'gae': partial(pretrained, objective=GraphAutoencoder),
    'sage': partial(pretrained, objective=UnsupervisedSAGE),
    'infomax': partial(pretrained, objective=GraphInfomax),
    'gpt-gnn': pretrained,
    'long': partial(pretrained, max_steps=LONG_STEPS),
    'supervised': supervised,
    'no-messages': partial(pretrained, adapt=without_messages),
    'short': short,
    'text': partial(short, text_attr='title'),
    'attributes': partial(short, attribute_weight=1),
    'no-separation': partial(short, attribute_weight=1, separate_nodes=False),
    'edges': partial(short, attribute_weight=0),
    'no-queue': partial(short, attribute_weight=0, queue_size=0),
}
