import pytest
import torch
from torch_geometric.data import Data

from torch_geometric_ndls.graph.labels import read_labels

NAN = float('nan')


def read(y, train, val=()):
    data = Data(y=y, train_idx=list(train), val_idx=list(val))
    return read_labels(data, len(y), 0, 'data')


@pytest.mark.parametrize('missing', [NAN, -1])
@pytest.mark.parametrize('shape', [(-1,), (-1, 1)])
def test_class_ids_are_encoded_and_unlabelled_rows_dropped(missing, shape):
    y = torch.tensor([20, 3, missing, 7, 7, 99, missing]).view(shape)
    labels = read(y, range(4), range(4, 7))
    assert labels.classes.tolist() == [3, 7, 20]
    assert not labels.multilabel
    assert labels.train.tolist() == [0, 1, 3]
    assert labels.train_targets.tolist() == [2, 0, 1]
    assert labels.val.tolist() == [4, 5]
    assert labels.val_targets.tolist() == [1, -1]


def test_labels_outside_the_splits_are_not_read():
    assert read(torch.tensor([0, 1, 1, 0.5]), [0, 1], [2]).classes.tolist() == [0, 1]


def test_multilabel_rows():
    labels = read(torch.tensor([[1, 1], [NAN, NAN], [0, 0], [0, 1]]), range(3), [3])
    assert labels.multilabel
    assert labels.train_targets.tolist() == [[1, 1], [0, 0]]


def test_holding_out_leaves_every_class_a_training_row():
    y = torch.tensor([0] * 10 + [1] * 2 + [2])[torch.arange(13) * 5 % 13]
    labels = read(y, range(13))
    assert labels.train_targets.bincount().tolist() == [8, 1, 1]
    assert labels.train_targets.equal(y[labels.train])
    assert labels.val_targets.equal(y[labels.val])


@pytest.mark.parametrize(
    ('y', 'message'),
    [
        (torch.tensor([1, -1]), 'fewer than two classes'),
        (torch.tensor([0.5, 1]), 'whole numbers'),
        (torch.tensor([float('inf'), 1]), 'whole numbers'),
        (torch.tensor([[1, -1], [0, 1]]), 'only 0 and 1'),
        (torch.zeros(2, 2, 2), 'shape'),
        (['a', 'b'], 'numbers'),
    ],
)
def test_bad_labels_are_refused(y, message):
    with pytest.raises(ValueError, match=f'data.y .*{message}'):
        read(y, [0, 1])
