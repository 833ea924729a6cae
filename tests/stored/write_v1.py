"""Writes the folder `v1`. Run it only with release 0.1.0 installed, commit 5b3e8ef."""

import shutil
import sys
from pathlib import Path

import joblib
import torch
from sklearn.linear_model import LogisticRegression

import torch_geometric_ndls as ndls

sys.path.append(str(Path(__file__).parent))
from cases import CHECKPOINT, RUN, TASKS, citations, library, own_encoder

FOLDER = Path(__file__).parent / 'v1'


def new_encoder(graph):
    torch.manual_seed(0)
    prepare = ndls.PrepareGraph('year')
    return ndls.HGTEncoder.for_graph(
        graph, prepare, hidden_channels=4, heads=2, num_layers=2
    )


def stop_early(entry):
    raise InterruptedError


def main():
    shutil.rmtree(FOLDER, ignore_errors=True)
    graph, expected = library(), {}
    options = {**RUN, 'time_attr': 'year', 'max_time': 2002, 'queue_size': 8}
    model = ndls.pretrain(graph, 'paper', encoder=new_encoder(graph), **options)
    model.save(FOLDER / 'pretrained')
    expected['pretrained'] = ndls.embed(model.encoder, graph, 'paper')

    for name, task in TASKS.items():
        tuned = ndls.finetune(model.encoder, graph, task(), lr=0.02, **RUN)
        tuned.save(FOLDER / name)
        expected[name] = tuned.predict_proba(graph).to_dense()
        print(name, tuned.smoothing)

    data = citations()
    torch.manual_seed(0)
    own = ndls.pretrain(data, encoder=own_encoder(), queue_size=8, **RUN)
    own.save(FOLDER / 'own_encoder')
    expected['own_encoder'] = ndls.embed(own.encoder, data)

    options = {**CHECKPOINT, 'time_attr': 'year', 'queue_size': 8}
    whole = ndls.pretrain(graph, 'paper', encoder=new_encoder(graph), **options)
    expected['resumed'] = ndls.embed(whole.encoder, graph, 'paper')
    options |= {'checkpoint_dir': FOLDER / 'checkpoint', 'callback': stop_early}
    try:
        ndls.pretrain(graph, 'paper', encoder=new_encoder(graph), **options)
    except InterruptedError:
        unfinished = ndls.GPTGNN.load(FOLDER / 'checkpoint')
        expected['checkpoint'] = ndls.embed(unfinished.encoder, graph, 'paper')

    for name, base in (('mlp', None), ('sklearn', LogisticRegression())):
        classifier = ndls.NDLSClassifier(base).fit(data)
        joblib.dump(classifier, FOLDER / f'{name}.joblib', compress=3)
        expected[name] = classifier.predict_proba(data)
        expected[f'{name}_known'] = classifier.predict_proba(data, known='train_mask')
        print(name, classifier.best_params_, classifier.known_params_)
    torch.save(expected, FOLDER / 'expected.pt')


if __name__ == '__main__':
    main()
