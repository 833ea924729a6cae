"""Writes the folder `v2`, as `python -m tests.stored.write_v2`.

Run it only with release 0.2.0 installed, commit 85b08bc, and scikit-learn 1.7.
"""

import shutil
from contextlib import suppress
from pathlib import Path

import joblib
import torch

import torch_geometric_ndls as ndls
from torch_geometric_ndls.estimators import choices, sklearn_model

from . import cases_v2 as cases
from .cases import RUN, citations, own_encoder

FOLDER = Path(__file__).parent / 'v2'


def stop_early(entry):
    raise InterruptedError


def few_trees(regression):
    """The default trees with three rounds, to keep the files small."""
    model = sklearn_model.boosted_trees(regression)
    model.estimator.set_params(max_iter=3, learning_rate=0.5)
    return model


def main():
    choices.boosted_trees = few_trees
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    expected = {}
    for name, (make_graph, build) in (cases.ROW_MODELS | cases.PICKLED).items():
        torch.manual_seed(0)
        model = build().fit(make_graph())
        joblib.dump(model, FOLDER / f'{name}.joblib', compress=9)
        if name in cases.ROW_MODELS:
            model.save(FOLDER / name)
        expected[name] = cases.row_answers(model, make_graph())

    for name, (make_graph, node_type, time_attr) in cases.PRETRAINED.items():
        graph = make_graph()
        encoder = cases.new_encoder(graph, time_attr)
        model = ndls.pretrain(graph, node_type, encoder=encoder, queue_size=8, **RUN)
        model.save(FOLDER / name)
        expected[name] = ndls.embed(model, graph, node_type)
    torch.manual_seed(0)
    model = ndls.pretrain(citations(), encoder=own_encoder(), queue_size=8, **RUN)
    model.save(FOLDER / 'own_encoder')
    expected['own_encoder'] = ndls.embed(model, citations())

    for name, (make_graph, time_attr, task) in cases.TUNED.items():
        graph = make_graph()
        encoder = cases.new_encoder(graph, time_attr)
        blend = name in ('tags', 'node_amounts')
        tuned = ndls.finetune(encoder, graph, task(), lr=0.02, blend=blend, **RUN)
        tuned.save(FOLDER / name)
        expected[name] = cases.tuned_answers(tuned, graph)

    for run in (cases.pretraining, cases.finetuning):
        expected[run.__name__] = ndls.embed(run(), cases.texts())
        with suppress(InterruptedError):
            run(checkpoint_dir=FOLDER / run.__name__, callback=stop_early)
    torch.save(expected, FOLDER / 'expected.pt')


if __name__ == '__main__':
    main()
