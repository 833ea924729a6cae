import pytest

from torch_geometric_ndls.visualization import plot_history


def test_each_figure_gets_a_panel_with_its_curves():
    history = [
        {'step': 5, 'loss': 3.0, 'val_loss': 4.0},
        {'step': 10, 'loss': 2.0, 'val_loss': 3.5, 'val_edge_mrr': 0.2},
    ]
    curves = {
        (ax.get_title(), line.get_label()): line.get_xydata().tolist()
        for ax in plot_history(history).axes
        for line in ax.lines
    }
    assert curves == {
        ('loss', 'training'): [[5, 3], [10, 2]],
        ('loss', 'validation'): [[5, 4], [10, 3.5]],
        ('edge_mrr', 'validation'): [[10, 0.2]],
    }
    with pytest.raises(ValueError, match='empty'):
        plot_history([])
