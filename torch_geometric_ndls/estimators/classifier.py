"""Smooths features, fits a base model and smooths its predictions."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted
from torch import Tensor
from torch.distributed import ProcessGroup

from ..graph.hetero import EdgeType, Graph, NodeType
from ..graph.old_labels import Labels, encode, read_labelled_rows, read_labels
from ..smoothing.adjacency import checksum
from ..utils.checks import check_count, check_fraction
from ..utils.progress import progress_bar
from ..utils.ranks import Ranks
from .base import BaseModel, CountedModel, Run
from .choices import FEATURE_SETTINGS, read_choices, read_model
from .features import FeatureSearch
from .labels import with_known
from .metrics import decide, evaluate
from .nodes import Nodes
from .retraining import train_rounds
from .search import Choices

Eps = float | Sequence[float | None] | None


@dataclass(eq=False, repr=False)
class NDLSClassifier(ClassifierMixin, BaseEstimator):
    """Classifies nodes: smooths features, fits a model on rows, smooths its output.

    These are the three stages of `"Node Dependent Local Smoothing for Scalable Graph
    Learning" <https://arxiv.org/abs/2110.14377>`_. Each argument from ``feature_eps``
    to ``components`` takes one value, or candidates among which validation accuracy
    chooses (micro-F1 if multi-label). The search starts from the first candidates and
    changes one setting at a time. Only training labels are learned from.

    Args:
        estimator: The base model: a scikit-learn classifier, a torch module that maps
            rows to logits, or a :class:`TorchModel`. By default an MLP. It is copied.
        node_type: The type to classify. By default the one with a training split.
        edge_types: The relations to walk on, in both directions. By default all.
        feature_eps: ``eps`` for the features, or :obj:`None` for no smoothing.
        feature_hops: The most hops that a node's features take.
        alpha: The share of a node's own features that is mixed back in.
        label_eps: ``eps`` for the predictions, or :obj:`None` for no smoothing.
        label_hops: The most hops that a node's predictions take.
        known_labels: Whether known labels replace their nodes' predictions before
            smoothing, in retraining and when :meth:`predict` is given ``known``.
        rounds: How often the model is trained anew, with its confident smoothed
            predictions as further labels.
        scaling: ``'rows'``, for bags of words, weights rare columns up and gives rows
            length 1. ``'columns'`` gives columns variance 1. Both then centre, and
            :obj:`None` leaves features as they are.
            ``'auto'`` is :obj:`None` for scikit-learn, and else the first two.
        components: Projects the features on this many leading directions of their
            smoothed form. ``'auto'`` is ``(128, None)`` for the default MLP, and else
            :obj:`None`.
        r: 0 is the random walk, 0.5 the symmetric form and 1 the reverse walk.
        seed: Decides all that is random in :meth:`fit`.

    Attributes:
        classes_: The sorted class ids, or the label columns if multi-label.
        best_params_: What was chosen, as arguments of this class.
        best_score_: The validation score of that choice, or NaN without validation.
        known_params_: ``label_eps`` and ``label_hops`` for predictions with ``known``
            labels, or :obj:`None` if those did not help.
        trials_: The settings that a model was fitted for, each with its ``score``.
        hops_: The hops of each node's features in the fitted graph.
        num_capped_: How many nodes reached the hop cap, for ``'features'`` and
            ``'labels'``.
        estimator_: The fitted scikit-learn classifier or torch module.

    Example:
        >>> clf = NDLSClassifier().fit(data)
        >>> prediction = clf.predict(data)
        >>> clf = NDLSClassifier(RandomForestClassifier(), label_eps=None).fit(data)
    """

    estimator: Any = None
    _: KW_ONLY
    node_type: NodeType | None = None
    edge_types: Sequence[EdgeType] | None = None
    feature_eps: Eps = (0.05, None, 0.3, 0.1, 0.015)
    feature_hops: int | Sequence[int] = (200, 10, 4)
    alpha: float | Sequence[float] = (0.15, 0.0)
    label_eps: Eps = (0.1, None, 0.3, 0.05, 0.015)
    label_hops: int | Sequence[int] = (200, 10, 2)
    known_labels: bool | Sequence[bool] = (False, True)
    rounds: int | Sequence[int] = (0, 1, 2, 3)
    scaling: str | Sequence[str | None] | None = 'auto'
    components: str | int | Sequence[int | None] | None = 'auto'
    r: float = 0.5
    seed: int = 0

    @torch.inference_mode(False)
    def fit(
        self,
        data: Graph,
        *,
        group: ProcessGroup | None = None,
        progress: bool | None = None,
    ) -> Self:
        """Learns from a graph's training nodes, and chooses on its validation nodes.

        Args:
            data: A graph with ``x``, ``y`` and ``train_mask`` or ``train_idx``. Without
                a validation split, a fifth of the training labels is held out. With
                ``feature_eps=None``, ``x`` may be a :class:`numpy.memmap`, which is
                read in batches.
            group: A process group whose ranks all make this same call. They share
                each batch of a torch model, and end with the same weights.
            progress: Whether to count the fitted models. By default only on a terminal.

        Raises:
            ValueError: If a setting or the graph is invalid.
        """
        model = read_model(self.estimator)
        choices = read_choices(vars(self), model)
        check_fraction(self.r, 'r')
        check_count(self.seed, 0, 'seed')
        nodes = Nodes(data, self.node_type, self.edge_types, self.r)
        if isinstance(nodes.x.matrix, np.memmap) and any(choices['feature_eps']):
            raise ValueError(
                f'{nodes.name}.x is a mapped file, and smoothing it here would load '
                f'it whole: smooth it with smooth_file and set feature_eps=None, or '
                f'load it with numpy.array'
            )
        seed = int(self.seed)
        labels = read_labels(nodes.store, len(nodes.x), seed, nodes.name)
        if len(labels.val) == 0:  # Nothing could tell the candidates apart.
            choices = {name: values[:1] for name, values in choices.items()}
        run = Run(len(labels.classes), seed, Ranks(group))
        run.ranks.check_same(lambda: _describe(self, nodes, labels))
        nodes.find_hops(
            (*choices['feature_eps'], *choices['label_eps']),
            max(*choices['feature_hops'], *choices['label_hops']),
        )
        with progress_bar(progress, desc='NDLS', unit=' models', leave=False) as bar:
            self._search(nodes, labels, choices, CountedModel(model, bar), run)
        return self

    def _search(
        self, nodes: Nodes, labels: Labels, choices: Choices, model: BaseModel, run: Run
    ) -> None:
        feature_choices = {name: choices[name] for name in FEATURE_SETTINGS}
        finder = FeatureSearch(nodes, labels, feature_choices, model, run)
        features, predictor = finder.choose()
        rounds = train_rounds(
            nodes, features(nodes), labels, choices, model, run, predictor
        )
        trials = [{**each, 'score': score.value} for each, score in finder.search.tried]
        best = None
        for result in rounds:
            settings = finder.search.settings | result.plain.settings
            settings |= {'known_labels': bool(result.known), 'rounds': result.number}
            trials.append({**settings, 'score': result.score.value})
            if best is None or result.score > best.score:
                best, chosen = result, settings
        assert best is not None

        self._features, self._round = features, best
        self._graph = nodes.node_type, self.edge_types, self.r
        self.classes_, self.n_features_in_ = labels.classes, nodes.x.width
        self.best_params_, self.trials_ = chosen, trials
        self.best_score_ = best.score.value if len(labels.val) else float('nan')
        self.known_params_ = best.known.settings if best.known else None
        self.estimator_ = best.predictor.model
        self.hops_ = nodes.hops(features.eps, features.max_hops).long()
        self.num_capped_ = {
            name: nodes.count_capped(stage.eps, stage.max_hops)
            for name, stage in (('features', features), ('labels', best.plain.result))
        }

    def predict_proba(
        self,
        data: Graph,
        *,
        known: str | Tensor | None = None,
        rows: str | Tensor | None = None,
    ) -> Tensor:
        """Returns ``[nodes, classes]`` probabilities, in the order of ``classes_``.

        Args:
            data: The fitted graph, or any other with the same features.
            known: The nodes whose labels in ``y`` may be read and spread, as a mask,
                an index or an attribute's name such as ``'train_mask'``. By default
                no label is read.
            rows: The nodes to return, given in the same ways, in the order of an
                index. By default all.
        """
        nodes = self._read(data)
        wanted = None if rows is None else nodes.read_rows(rows, 'rows')
        return self._probabilities(nodes, known, wanted).to(nodes.device)

    def predict(
        self,
        data: Graph,
        *,
        known: str | Tensor | None = None,
        rows: str | Tensor | None = None,
    ) -> Tensor:
        """Returns class ids, or rows of 0 and 1; see :meth:`predict_proba`."""
        probabilities = self.predict_proba(data, known=known, rows=rows)
        multilabel = self._round.plain.result.multilabel
        decided = decide(probabilities, multilabel)
        return decided if multilabel else self.classes_.to(decided.device)[decided]

    def score(  # type: ignore[override]
        self,
        data: Graph,
        rows: str | Tensor = 'test_mask',
        *,
        known: str | Tensor | None = None,
    ) -> float:
        """Returns the accuracy, or micro-F1 if multi-label, on the labelled ``rows``.

        Raises:
            ValueError: If none of them has a label, or some are also ``known``.
        """
        nodes = self._read(data)
        scored, targets = self._targets(nodes, rows, 'rows')
        if len(scored) == 0:
            raise ValueError(f'None of the rows to score has a label in {nodes.name}.y')
        if (
            known is not None
            and torch.isin(scored, nodes.read_rows(known, 'known')).any()
        ):
            raise ValueError('The rows to score overlap with the known ones')
        return evaluate(self._probabilities(nodes, known, scored), targets).value

    def _read(self, data: Graph) -> Nodes:
        check_is_fitted(self)
        nodes = Nodes(data, *self._graph)
        if nodes.x.width != self.n_features_in_:
            raise ValueError(
                f'{nodes.name}.x has {nodes.x.width} features, but the classifier '
                f'was fitted on {self.n_features_in_}'
            )
        return nodes

    def _targets(
        self, nodes: Nodes, rows: str | Tensor, argument: str
    ) -> tuple[Tensor, Tensor]:
        index = nodes.read_rows(rows, argument)
        index, y = read_labelled_rows(nodes.store, index, len(nodes.x), nodes.name)
        multilabel = self._round.plain.result.multilabel
        if y.shape[1:] != ((len(self.classes_),) if multilabel else ()):
            raise ValueError(f'{nodes.name}.y has other columns than in fit')
        return index, encode(y, self.classes_)

    def _probabilities(
        self, nodes: Nodes, known: str | Tensor | None, rows: Tensor | None
    ) -> Tensor:
        features, stage = self._features, self._round.plain.result
        sources = None if known is None else self._targets(nodes, known, 'known')
        if sources is not None and self._round.known is not None:
            stage = self._round.known.result
        else:
            sources = None
        max_hops = max(features.max_hops, stage.max_hops)
        nodes.find_hops((features.eps, stage.eps), max_hops)

        run, x = Run(len(self.classes_), 0, Ranks(None)), features(nodes)
        if rows is not None and stage.eps is None and sources is None:
            return run.predict(self._round.predictor, x.select(rows))
        probabilities = run.predict(self._round.predictor, x)
        if sources is not None:
            probabilities = with_known(probabilities, *sources)
        probabilities = stage(nodes, probabilities)
        return probabilities if rows is None else probabilities[rows]


def _describe(
    classifier: NDLSClassifier, nodes: Nodes, labels: Labels
) -> dict[str, object]:
    """What ranks must agree on to take the same steps."""
    arrays = labels.train, labels.val, labels.train_targets, labels.val_targets
    params = classifier.get_params()  # type: ignore[no-untyped-call]
    params.pop('estimator__device', None)
    return {
        'settings': repr({key: params[key] for key in params if key != 'estimator'}),
        'features': [len(nodes.x), nodes.x.width],
        'labels': checksum(array.numpy() for array in arrays),
    }
