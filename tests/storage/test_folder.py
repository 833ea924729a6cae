import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.graphs import QUICK, StockHGT, academic, same_weights, small_encoder
from torch_geometric_ndls import GPTGNN, FineTuned, embed, pretrain
from torch_geometric_ndls.storage.folder import read_folder, write_folder


@pytest.fixture
def saved(tmp_path):
    graph = academic()
    GPTGNN.for_graph(graph, 'paper', small_encoder(graph)).save(tmp_path / 'model')
    return tmp_path / 'model'


def tensor_file(folder):
    (file,) = folder.glob('tensors-*')
    return file


def test_a_loaded_model_is_the_saved_one(tmp_path):
    graph = academic()
    model = pretrain(graph, 'paper', time_attr='year', **QUICK)
    for _ in range(2):
        model.save(tmp_path)
    loaded = GPTGNN.load(tmp_path)
    assert same_weights(loaded, model)
    assert loaded.history == model.history
    assert loaded.prepare.schema == model.prepare.schema
    assert embed(loaded.encoder, graph, 'venue').equal(
        embed(model.encoder, graph, 'venue')
    )
    assert len(list(tmp_path.glob('[!.]*'))) == 2


def test_an_own_encoder_is_passed_to_load(tmp_path):
    graph = academic()
    model = pretrain(graph, 'paper', encoder=StockHGT(graph), **QUICK)
    model.save(tmp_path)
    assert same_weights(GPTGNN.load(tmp_path, encoder=StockHGT(graph)), model)
    with pytest.raises(ValueError, match=r'load\(path, encoder=module\)'):
        GPTGNN.load(tmp_path)


def truncate(file):
    file.write_bytes(file.read_bytes()[:100])


def raise_version(folder):
    manifest = json.loads((folder / 'manifest.json').read_text())
    (folder / 'manifest.json').write_text(json.dumps(manifest | {'version': 4}))


@pytest.mark.parametrize(
    ('damage', 'message'),
    [
        (lambda folder: truncate(tensor_file(folder)), 'truncated'),
        (lambda folder: truncate(folder / 'manifest.json'), 'truncated'),
        (lambda folder: tensor_file(folder).unlink(), 'incomplete'),
        (lambda folder: (folder / 'manifest.json').unlink(), 'incomplete'),
        (raise_version, 'newer format version 4'),
    ],
)
def test_a_damaged_folder_is_refused(saved, damage, message):
    damage(saved)
    with pytest.raises(ValueError, match=message):
        GPTGNN.load(saved)


def test_another_kind_of_model_is_refused(saved):
    with pytest.raises(ValueError, match='holds a GPTGNN, not a FineTuned'):
        FineTuned.load(saved)


@pytest.mark.parametrize('name', ['notes.txt', 'manifest.json'])
def test_a_path_that_holds_something_else_is_left_alone(saved, tmp_path, name):
    file = tmp_path / 'mine' / name
    file.parent.mkdir()
    file.write_text('{}')
    for path in (file, file.parent):
        with pytest.raises(ValueError, match='something else'):
            GPTGNN.load(saved).save(path)
    assert list(file.parent.iterdir()) == [file]
    assert file.read_text() == '{}'


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_loading_runs_no_code(tmp_path):
    write_folder(tmp_path / 'model', 'GPTGNN', {'weights': Touch(tmp_path / 'ran')})
    with pytest.raises(pickle.UnpicklingError):
        read_folder(tmp_path / 'model', 'GPTGNN')
    assert not (tmp_path / 'ran').exists()


def test_saves_and_loads_at_once_always_find_a_whole_model(tmp_path):
    def save_and_load(number):
        write_folder(tmp_path, 'GPTGNN', {'number': number})
        return read_folder(tmp_path, 'GPTGNN')['number']

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(save_and_load, range(60))) <= set(range(60))
    assert len(list(tmp_path.glob('tensors-*'))) == 1


def test_a_fresh_volume_is_an_empty_folder(saved, tmp_path):
    (tmp_path / 'volume' / 'lost+found').mkdir(parents=True)
    GPTGNN.load(saved).save(tmp_path / 'volume')
    assert same_weights(GPTGNN.load(tmp_path / 'volume'), GPTGNN.load(saved))


def test_a_checkpoint_folder_is_tried_before_the_first_step(tmp_path):
    graph = academic()
    encoder = small_encoder(graph)
    (tmp_path / 'file').touch()
    with pytest.raises(OSError):
        pretrain(graph, 'paper', encoder=encoder, checkpoint_dir=tmp_path / 'file/run')
    assert not encoder.trained
