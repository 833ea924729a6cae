from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from ..utils.extras import import_extra

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_history(history: Sequence[Mapping[str, float]]) -> 'Figure':
    """Draws each loss and metric against the step, for training and validation.

    Args:
        history: ``model.history`` of a pre-trained or fine-tuned model.

    Example:
        >>> from torch_geometric.datasets import KarateClub
        >>> from torch_geometric_ndls.visualization import plot_history
        >>> model = pretrain(KarateClub()[0], max_steps=2)
        >>> plot_history(model.history).savefig('history.png')
    """
    if not history:
        raise ValueError('The history is empty: the model has not been trained')
    keys = (key.removeprefix('val_') for entry in history for key in entry)
    names = [name for name in dict.fromkeys(keys) if name != 'step']
    figure: Figure = import_extra('matplotlib.pyplot', 'plot').figure(
        figsize=(2.8 * len(names), 2.6), layout='constrained'
    )
    axes = figure.subplots(ncols=len(names), squeeze=False)
    for name, ax in zip(names, axes[0], strict=True):
        curves = ('training', name, 'C0'), ('validation', f'val_{name}', 'C1')
        for label, key, color in curves:
            if points := [(e['step'], e[key]) for e in history if key in e]:
                ax.plot(*zip(*points, strict=True), '.-', color=color, label=label)
        ax.set(title=name, xlabel='step')
    axes[0, 0].legend(frameon=False)
    return figure
