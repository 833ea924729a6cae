import contextlib
import errno
import multiprocessing
import os
import signal

import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.nn import GraphSAGE

from tests.graphs import CITES, QUICK, academic, same_weights, small_encoder
from torch_geometric_ndls import (
    GPTGNN,
    HGTEncoder,
    NodeClassification,
    embed,
    finetune,
    pretrain,
)

SETTINGS = {**QUICK, 'max_steps': 6}


def run(folder=None, graph=None, on_step=None, **settings):
    """Pre-trains, calling `on_step` with the number of each training forward pass."""
    graph = academic() if graph is None else graph
    encoder, steps = small_encoder(graph, 'year', num_layers=2), iter(range(1, 99))
    if on_step is not None:
        encoder.register_forward_hook(
            lambda module, _, z: on_step(next(steps), z) if module.training else None
        )
    settings = {**SETTINGS, **settings}
    return pretrain(graph, 'paper', encoder=encoder, checkpoint_dir=folder, **settings)


@pytest.fixture(scope='module')
def uninterrupted():
    return run()


def assert_resumes(folder, saved_steps, uninterrupted):
    steps = []
    assert embed(GPTGNN.load(folder).encoder, academic(), 'paper').isfinite().all()
    model = run(folder, on_step=lambda step, _: steps.append(step))
    assert len(steps) == 6 - saved_steps
    assert same_weights(model, uninterrupted)
    assert model.history == uninterrupted.history
    assert len(list(folder.glob('[!.]*'))) == 2


def press_ctrl_c(step, _):
    if step == 3:
        signal.raise_signal(signal.SIGINT)


@pytest.fixture
def ctrl_c():
    """A shell's background jobs ignore the signal."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_ctrl_c_finishes_the_step_and_resuming_is_bit_identical(
    tmp_path, uninterrupted, ctrl_c
):
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, on_step=press_ctrl_c)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert_resumes(tmp_path, 3, uninterrupted)
    assert_resumes(tmp_path, 6, uninterrupted)


def run_until_terminated(folder, threads):
    def terminate_all(step, _):
        if step == 3:
            for process in multiprocessing.active_children():
                os.kill(process.pid, signal.SIGTERM)
            signal.raise_signal(signal.SIGTERM)
            signal.raise_signal(signal.SIGTERM)

    torch.set_num_threads(threads)
    multiprocessing.set_start_method('fork', force=True)  # Workers start at once.
    run(folder, on_step=terminate_all, num_workers=1)


def test_sigterm_saves_the_step_and_then_ends_the_process(tmp_path, uninterrupted):
    process = multiprocessing.get_context('spawn').Process(
        target=run_until_terminated, args=(tmp_path, torch.get_num_threads())
    )
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGTERM
    assert_resumes(tmp_path, 3, uninterrupted)
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL


def test_sigterm_is_left_to_the_users_handler_and_without_a_folder(tmp_path):
    seen = set()
    run(on_step=lambda *_: seen.add(signal.getsignal(signal.SIGTERM)), max_steps=1)
    assert seen == {signal.SIG_DFL}
    before = signal.signal(signal.SIGTERM, lambda number, _: seen.add(number))
    try:
        model = run(tmp_path, on_step=lambda *_: signal.raise_signal(signal.SIGTERM))
    finally:
        signal.signal(signal.SIGTERM, before)
    assert signal.SIGTERM in seen
    assert model.history[-1]['step'] == 6


def test_ctrl_c_after_the_last_step_is_not_lost(ctrl_c):
    with pytest.raises(KeyboardInterrupt):
        run(max_steps=1, callback=lambda _: signal.raise_signal(signal.SIGINT))


def fail_on_write(number, failure):
    """An `os.fsync` that fails on one file. Each save writes two."""
    calls = iter(range(1, 99))
    return lambda _: failure() if next(calls) == number else None


def run_until_killed(folder, threads):
    torch.set_num_threads(threads)
    os.fsync = fail_on_write(4, lambda: os.kill(os.getpid(), signal.SIGKILL))
    run(folder)


def test_a_kill_during_a_save_leaves_the_last_checkpoint(tmp_path, uninterrupted):
    context = multiprocessing.get_context('spawn')
    process = context.Process(
        target=run_until_killed, args=(tmp_path, torch.get_num_threads())
    )
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    assert len(list(tmp_path.glob('[!.]*'))) == 4
    assert_resumes(tmp_path, 2, uninterrupted)


@pytest.mark.parametrize('write', [3, 4])
def test_a_full_disk_leaves_the_last_checkpoint(
    tmp_path, monkeypatch, uninterrupted, write
):
    def no_space():
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(OSError, match='No space'):
        patch.setattr(os, 'fsync', fail_on_write(write, no_space))
        run(tmp_path)
    assert not list(tmp_path.glob('*.partial'))
    assert_resumes(tmp_path, 2, uninterrupted)


def test_a_non_finite_loss_stops_and_overwrites_nothing(tmp_path, uninterrupted):
    def spoil(step, z):
        return {t: value * torch.nan for t, value in z.items()} if step == 4 else None

    with pytest.raises(FloatingPointError, match='Step 4'):
        run(tmp_path, on_step=spoil)
    assert_resumes(tmp_path, 2, uninterrupted)


def test_another_run_is_refused_with_the_difference_named(tmp_path):
    run(tmp_path)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    rewired = academic()
    rewired[CITES].edge_index[1, 0] += 1
    for change, message in [
        ({'lr': 0.5}, 'lr was 0.002 and is now 0.5'),
        ({'queue_size': 7}, 'queue_size was 0 and is now 7'),
        ({'width': 8}, 'width was 32 and is now 8'),
        ({'graph': rewired}, r"'cites', 'paper'\].edge_index was"),
    ]:
        with pytest.raises(ValueError, match=message):
            run(tmp_path, **change)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_a_finished_run_is_a_model_and_an_unfinished_one_is_not_saved_over(
    tmp_path, uninterrupted
):
    with pytest.raises(ZeroDivisionError):
        run(tmp_path, callback=lambda _: 1 / 0)
    with pytest.raises(ValueError, match='unfinished run'):
        uninterrupted.save(tmp_path)
    run(tmp_path)
    assert same_weights(GPTGNN.load(tmp_path), uninterrupted)
    uninterrupted.save(tmp_path)


@pytest.mark.parametrize('own', [False, True])
def test_other_starting_weights_are_refused_unless_both_are_random(tmp_path, own):
    graph = academic()
    data = Data(graph['paper'].x, graph[CITES].edge_index)

    def build(**settings):
        if own:
            return GraphSAGE(8, 32, 2, **settings)
        return HGTEncoder.for_graph(data, hidden_channels=16, **settings)

    def train(encoder, folder=tmp_path, **settings):
        settings = {**QUICK, 'max_steps': 4, 'lr': 0.05, **settings}
        return pretrain(data, encoder=encoder, checkpoint_dir=folder, **settings)

    torch.manual_seed(2**40)  # As large as those that torch picks itself.
    first, loaded, trained = build(), build(), build()
    train(trained, None, seed=1)
    loaded.load_state_dict(trained.state_dict())
    with pytest.raises(ZeroDivisionError):
        train(first, callback=lambda _: 1 / 0)
    with pytest.raises(ValueError, match='starting weights was random'):
        train(loaded)
    with pytest.raises(ValueError, match='module was' if own else 'heads was'):
        train(build(**({'aggr': 'max'} if own else {'heads': 2})))
    # The same call in the same process, and then the same script without a seed.
    assert same_weights(train(first), train(build()))
    if own:
        torch.manual_seed(0)
        with pytest.raises(ValueError, match='starting weights'):
            train(build())


@pytest.mark.parametrize('is_finished', [False, True])
def test_weights_stay_out_of_an_encoder_that_computes_something_else(
    tmp_path, is_finished
):
    graph = academic()
    data = Data(graph['paper'].x, graph[CITES].edge_index)

    def build(act):
        torch.manual_seed(0)
        return GraphSAGE(8, 16, 2, act=act, norm='batch_norm', dropout=0.5)

    def train(encoder, **settings):
        return pretrain(
            data, encoder=encoder, checkpoint_dir=tmp_path, **SETTINGS, **settings
        )

    with contextlib.suppress(ZeroDivisionError):
        train(build(torch.relu), callback=lambda _: 1 / is_finished)
    other = build(torch.tanh)
    with pytest.raises(ValueError, match='computes something else'):
        train(other)
    with pytest.raises(ValueError, match='computes something else'):
        GPTGNN.load(tmp_path, encoder=other)
    assert same_weights(other, build(torch.tanh))
    # The same function is accepted, however it is written.
    model = train(build(lambda x: x.clamp(min=0)))
    assert same_weights(GPTGNN.load(tmp_path, encoder=build(torch.nn.ReLU())), model)


def test_a_saved_model_is_not_trained_over(tmp_path, uninterrupted):
    uninterrupted.save(tmp_path)
    with pytest.raises(ValueError, match='a saved model, not a checkpoint'):
        run(tmp_path)


def test_fine_tuning_resumes(tmp_path, uninterrupted):
    def tune(**settings):
        task = NodeClassification('paper')
        return finetune(uninterrupted.encoder, academic(), task, **SETTINGS, **settings)

    with pytest.raises(ZeroDivisionError):
        tune(checkpoint_dir=tmp_path, callback=lambda _: 1 / 0)
    entries = []
    assert same_weights(tune(checkpoint_dir=tmp_path, callback=entries.append), tune())
    assert [entry['step'] for entry in entries] == [4, 6]
