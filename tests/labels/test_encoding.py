import json
from dataclasses import asdict
from datetime import date

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Data

from torch_geometric_ndls.graph.hetero import NODE, read_graph
from torch_geometric_ndls.graph.rows import Table
from torch_geometric_ndls.labels.encoding import LabelEncoding, read_labels

NAN = float('nan')


def read(y, train=None, val=(), **options):
    train = range(len(y)) if train is None else train
    data = Data(y=y, num_nodes=len(y), train_idx=list(train), val_idx=list(val))
    return read_labels(Table.of(read_graph(data), NODE), 0, **options)


@pytest.mark.parametrize(
    ('y', 'classes'),
    [
        (torch.tensor([20, 3, NAN, 7, 7, 99, NAN]), [3, 7, 20]),
        (torch.tensor([20, 3, -1, 7, 7, 99, -100])[:, None], [3, 7, 20]),
        ([20, 3, None, 7, 7, 99, None], [3, 7, 20]),
        (pd.Series([20, 3, None, 7, 7, 99, None], dtype='Int64'), [3, 7, 20]),
        (['c', 'a', None, 'b', 'b', 'z', ''], ['a', 'b', 'c']),
        (np.array(['c', 'a', '', 'b', 'b', 'z', '']), ['a', 'b', 'c']),
        (pd.Series([*'ca', None, *'bbz', None], dtype='string'), ['a', 'b', 'c']),
        (pd.Series([*'ca', None, *'bbz', None], dtype='category'), ['a', 'b', 'c']),
    ],
)
def test_classes_are_encoded_and_come_back(y, classes):
    labels = read(y, range(4), range(4, 7), minus_one='unlabelled')
    assert (labels.train.tolist(), labels.val.tolist()) == ([0, 1, 3], [4, 5])
    assert labels.train_targets.tolist() == [2, 0, 1]
    assert labels.val_targets.tolist() == [1, -1]
    encoding = LabelEncoding(**json.loads(json.dumps(asdict(labels.encoding))))
    assert encoding.decode(torch.eye(3)).tolist() == classes


def test_minus_one_needs_a_reading():
    y = torch.tensor([-1, 0, 1, -1])
    with pytest.raises(ValueError, match=r"-1 .*minus_one='class'.*='unlabelled'"):
        read(y)
    assert read(y, minus_one='class').encoding.classes == [-1, 0, 1]
    assert read(y, minus_one='unlabelled').encoding.classes == [0, 1]
    assert read(y, [1, 2]).encoding.classes == [0, 1]


def test_labels_outside_the_splits_are_not_read():
    assert read(torch.tensor([0, 1, 1, 0.5]), [0, 1], [2]).encoding.classes == [0, 1]


def test_one_hot_rows_are_single_labels():
    labels = read(torch.eye(3)[[2, 0, 1, 2]], range(3), [3])
    assert labels.encoding.kind == 'multiclass'
    assert labels.train_targets.tolist() == [2, 0, 1]
    assert labels.encoding.decode(torch.tensor([[0.3, 0.4, 0.3]])).tolist() == [
        [0, 1, 0]
    ]


def test_multilabel_rows_keep_their_missing_entries():
    labels = read(torch.tensor([[1, 1], [NAN, NAN], [0, NAN], [0, 1]]), range(3), [3])
    assert labels.encoding.kind == 'multilabel'
    assert labels.train_targets.nan_to_num(9).tolist() == [[1, 1], [0, 9]]


def test_amounts_are_read_for_regression_only():
    counts = torch.randint(100_000, (200,), generator=torch.Generator().manual_seed(0))
    with pytest.raises(ValueError, match=r'counts.*regression'):
        read(counts)
    labels = read(-counts, regression=True)
    assert labels.train_targets[:, 0].equal(-counts[labels.train].double())
    assert len(read(torch.arange(200)).encoding.classes) == 200  # One label a class.


def test_holding_out_leaves_every_class_a_training_row():
    y = torch.tensor([0] * 10 + [1] * 2 + [2])[torch.arange(13) * 5 % 13]
    labels = read(y)
    assert labels.train_targets.bincount().tolist() == [8, 1, 1]
    assert labels.train_targets.equal(y[labels.train])
    assert labels.val_targets.equal(y[labels.val])


@pytest.mark.parametrize(
    ('y', 'message'),
    [
        (torch.tensor([1, NAN]), 'fewer than two classes'),
        (torch.tensor([NAN, NAN]), 'no label'),
        (torch.tensor([0.5, 1]), 'whole numbers.*regression'),
        (torch.tensor([float('inf'), 1]), 'infinite'),
        (torch.tensor([[1, 2], [0, 1]]), 'only 0, 1 and NaN'),
        (torch.zeros(2, 2, 2), 'shape'),
        (['a', 1], 'numbers, or one string'),
        ([date(2024, 1, 1), date(2024, 1, 2)], 'got date'),
        (torch.tensor([2.0**60, 1], dtype=torch.double), 'too large'),
        ([2**64, 1, None], 'too large'),
    ],
)
def test_bad_labels_are_refused(y, message):
    with pytest.raises(ValueError, match=f'data.y .*{message}'):
        read(y)


def test_rare_labels_that_never_meet_are_several_labels():
    y = torch.zeros(400, 3)
    y[:30] = torch.eye(3).repeat(10, 1)
    assert read(y).encoding.kind == 'multilabel'
    y[:300] = torch.eye(3).repeat(100, 1)
    with pytest.raises(ValueError, match='100 all-zero rows'):
        read(y)


@pytest.mark.parametrize(
    'y',
    [
        np.array([2**63 - 1, 2**63 - 2], dtype=np.uint64),
        pd.Series([2**63 - 1, 2**63 - 2, None], dtype='Int64').astype(object),
    ],
)
def test_long_class_ids_keep_their_digits(y):
    assert read(y).encoding.classes == [2**63 - 2, 2**63 - 1]
