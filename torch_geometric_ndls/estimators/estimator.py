"""All that the classifier and the regressor share."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, ClassVar, Self, cast

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted
from torch import Tensor
from torch.distributed import ProcessGroup

from ..features.neighborhood.bound_view import BoundView
from ..features.neighborhood.snapshots import Snapshots, known_in
from ..features.neighborhood.stage import NO_LABELS
from ..features.neighborhood.view import GraphView
from ..graph.hetero import (
    CheckedGraph,
    EdgeType,
    Graph,
    NodeType,
    graph_device,
    read_graph,
)
from ..graph.rows import RowsLike, Table
from ..graph.splits import rows_to_score
from ..inference.served import Served
from ..labels.encoding import Labels, Values
from ..labels.scoring import ScoringLike, report
from ..smoothing.labels import Known
from ..storage.encoding import decode, encode
from ..storage.folder import PathLike, read_folder, write_folder
from ..storage.foreign import encode_estimator
from ..storage.migrations import VERSION, pickles
from ..utils.progress import progress_bar
from ..utils.ranks import Ranks
from ..utils.seeding import training_scope, without_autocast
from .choices import Settings, read_choices, read_estimator
from .pipeline import FittedModel, Pipeline
from .plan import Plan
from .portfolio import Outcome, Portfolio
from .preparation import pose_problem, read_training_labels
from .serving import ServedRows

Eps = float | Sequence[float | None] | None


@dataclass(eq=False, repr=False)
class RowEstimator(BaseEstimator):
    """Describes nodes by blocks of columns, fits a model, smooths its output."""

    _is_regressor: ClassVar[bool]

    estimator: Any = None
    _: KW_ONLY
    node_type: NodeType | None = None
    label_attr: str = 'y'
    edge_types: Sequence[EdgeType] | None = None
    scoring: ScoringLike = None
    embeddings: str | None = None
    time_attr: str | None = None
    transductive: bool = False
    blocks: str | Sequence[str] | Sequence[Sequence[str]] = 'auto'
    model: str | Sequence[str] | None = 'auto'
    scaling: str | Sequence[str | None] | None = 'auto'
    components: str | int | Sequence[int | None] | None = 'auto'
    feature_eps: str | Eps = 'auto'
    feature_hops: str | int | Sequence[int] = 'auto'
    alpha: str | float | Sequence[float] = 'auto'
    label_eps: str | Eps = 'auto'
    label_hops: str | int | Sequence[int] = 'auto'
    known_labels: bool | Sequence[bool] = (False, True)
    r: float = 0.5
    seed: int = 0

    def fit(
        self,
        data: Graph,
        *,
        group: ProcessGroup | None = None,
        progress: bool | None = None,
    ) -> Self:
        """Learns from a graph's training nodes, and chooses on its validation nodes.

        Args:
            data: A graph with ``y`` and ``train_mask`` or ``train_idx``. Without a
                validation split, a fifth of the training labels is held out. With
                ``feature_eps=None``, ``x`` may be a :class:`numpy.memmap`, which is
                read in batches.
            group: A process group whose ranks all make this same call. They share
                each batch of a torch model, and end with the same weights.
            progress: Whether to count the fitted models. By default only on a terminal.

        Raises:
            ValueError: If a setting or the graph is invalid, or a relation is a copy
                of the label.
        """
        graph = read_graph(data)
        labelled = read_training_labels(graph, vars(self), self._is_regressor)
        return self.fit_labels(graph, *labelled, group=group, progress=progress)

    def fit_labels(
        self,
        graph: CheckedGraph,
        node_type: NodeType,
        labels: Labels,
        is_timed: bool,
        *,
        group: ProcessGroup | None = None,
        progress: bool | None = None,
    ) -> Self:
        """Like :meth:`fit`, for labels that have been read under the time rule or not.

        :meta private:
        """
        params = {'rounds': 0, 'class_weight': None} | self._settings
        estimator = read_estimator(self.estimator, self._is_regressor)
        choices = read_choices(params)
        with (
            training_scope(),
            progress_bar(progress, desc='NDLS', unit=' models', leave=False) as bar,
        ):
            problem = pose_problem(
                graph, node_type, labels, is_timed, params, choices, Ranks(group)
            )
            plan = Plan(problem, choices, estimator, self.embeddings)
            portfolio = Portfolio(plan, bar.update)
            plain, informed = portfolio.fit()
        y = graph[node_type].get(labels.encoding.attr)
        is_double = self._is_regressor and getattr(y, 'dtype', None) != torch.float32
        self._model = FittedModel(
            problem.view.scope,
            labels.encoding,
            plain.pipeline,
            informed and informed.pipeline,
            problem.snapshots.grid,
            'float64' if is_double else 'float32',
        )
        self._report(portfolio, plain, informed)
        return self

    def _report(
        self, portfolio: Portfolio, plain: Outcome, informed: Outcome | None
    ) -> None:
        def arguments(settings: Settings) -> Settings:
            return {k: v for k, v in settings.items() if k in self._settings}

        self.scoring_ = portfolio.run.scoring.name
        self.best_params_ = arguments(plain.settings) | {'known_labels': bool(informed)}
        self.known_params_ = informed and {
            name: value
            for name, value in informed.settings.items()
            if name.startswith('label_') or (name, value) not in plain.settings.items()
        }
        best = informed or plain
        self.best_score_ = portfolio.score(plain.predictions, plain.pipeline.thresholds)
        self.known_score_ = portfolio.score(best.predictions, best.pipeline.thresholds)
        self.trials_ = [
            arguments(settings)
            | {
                'score': portfolio.score(predictions),
                'weight': plain.pipeline.weight_of(member),
                'known_weight': best.pipeline.weight_of(member),
            }
            for settings, member, predictions in portfolio.trials
        ]
        snapshots = portfolio.snapshots
        self.hops_ = torch.zeros(snapshots.num_rows, dtype=torch.long)
        self.num_capped_ = {}
        stage, smoothing = plain.pipeline.stages[0], plain.pipeline.smoothing
        for name, depth in (('features', stage.depth), ('labels', smoothing)):
            self.num_capped_[name] = 0
            if depth is not None:
                hops = snapshots.whole.hops(*depth[:2]).long()
                self.num_capped_[name] = int((hops >= depth[1]).sum())
                self.hops_ = hops if name == 'features' else self.hops_

    @property
    def _settings(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def estimator_(self) -> Any:
        return self._model.plain.members[0].predictor.model

    @property
    def known_estimator_(self) -> Any:
        return (self._model.informed or self._model.plain).members[0].predictor.model

    @property
    def n_features_in_(self) -> int:
        scope = self._model.scope
        header = scope.schema.headers.get((scope.node_type, 'x'))
        return header.width if header else len(self._model.plain.stages[0].own.names)

    def get_feature_names_out(self, known: bool = False) -> Any:
        """The names of the columns of ``estimator_``, or of ``known_estimator_``."""
        check_is_fitted(self)
        model = self._model
        pipeline = (known and model.informed) or model.plain
        parts = pipeline.stages[0].parts(GraphView(CheckedGraph(), model.scope))
        return np.array([name for part in parts for name in part.names], dtype=object)

    def predict(
        self,
        data: Graph,
        rows: RowsLike | None = None,
        known: RowsLike | None = None,
    ) -> Values:
        """Returns labels in the form in which ``y`` held them.

        Args:
            data: The fitted graph, or any other with the same features.
            rows: The nodes to return, as a mask, a name such as ``'test_mask'``, or an
                index, whose order is kept. By default all.
            known: The nodes whose labels may be read, given in the same ways. By
                default no label is read.
        """
        snapshots, table, labels = self._open(data, known)
        values = self._predict(snapshots, table.rows(rows), labels)
        thresholds = self._pipeline(labels).thresholds
        return self._model.encoding.decode(values.to(graph_device(data)), thresholds)

    def predict_values(
        self,
        data: Graph,
        rows: RowsLike | None = None,
        known: RowsLike | None = None,
    ) -> Tensor:
        """Probabilities or amounts, with a column for each class or target.

        :meta private:
        """
        snapshots, table, labels = self._open(data, known)
        return self._predict(snapshots, table.rows(rows), labels).to(graph_device(data))

    def evaluate(
        self, data: Graph, split: RowsLike = 'test', known: RowsLike | None = None
    ) -> dict[str, float]:
        """The metrics on a split's labelled rows, and the ``share`` that those are.

        Args:
            data: The graph.
            split: A split's name, or rows as in :meth:`predict`.
            known: See :meth:`predict`.

        Raises:
            ValueError: If none of the rows has a label, or some are also ``known``.
        """
        snapshots, table, labels = self._open(data, known)
        encoding = self._model.encoding
        asked = rows_to_score(table, split, known)
        rows, targets = encoding.read(table, asked)
        if len(rows) == 0:
            raise ValueError(f'None of the rows to score has a label in {table.name}')
        out = self._predict(snapshots, rows, labels)
        thresholds = self._pipeline(labels).thresholds
        metrics = report(encoding, self.scoring, out, targets, thresholds)
        return metrics | {'share': len(rows) / len(asked)}

    def bind(self, data: Graph, known: RowsLike | None = None) -> Served:
        """Does all the work that depends on a graph, to answer requests quickly.

        Args:
            data: The graph.
            known: See :meth:`predict`.
        """
        snapshots, table, labels = self._open(data, known, BoundView)
        pipeline, rows, view = self._pipeline(labels), table.rows(None), snapshots.whole
        assert isinstance(view, BoundView)
        predictions = self._predict(snapshots, rows, labels).to(graph_device(data))
        if snapshots.time is not None:  # New nodes are later than all of the graph.
            with torch.no_grad(), without_autocast():
                pipeline(view, rows, known_in(view, labels))
        return ServedRows(self._model, pipeline, view, predictions)

    def _open(
        self, data: Graph, known: RowsLike | None, view: type[GraphView] = GraphView
    ) -> tuple[Snapshots, Table, Known]:
        check_is_fitted(self)
        graph = read_graph(data)
        model = self._model
        structure = model.plain.stages[0].own.structure
        snapshots = Snapshots.open(graph, model.scope, model.grid, structure, view)
        table = Table.of(graph, self._model.scope.node_type)
        if known is None or len(rows := table.rows(known, 'known').unique()) == 0:
            return snapshots, table, NO_LABELS
        return snapshots, table, Known(*self._model.encoding.read(table, rows))

    def _pipeline(self, known: Known) -> Pipeline:
        return (len(known.rows) and self._model.informed) or self._model.plain

    def _predict(self, snapshots: Snapshots, rows: Tensor, labels: Known) -> Tensor:
        pipeline = self._pipeline(labels)
        snapshots.expect(pipeline.depths)
        with torch.no_grad(), without_autocast():
            out = snapshots.gather(
                rows, lambda view, at: pipeline(view, at, known_in(view, labels))
            )
        return out.to(getattr(torch, self._model.dtype))

    def to_fields(self) -> dict[str, Any]:
        """The settings and all that was fitted, in their plain form.

        :meta private:
        """
        check_is_fitted(self)
        # A function would be code, and only fit needs it.
        scoring = None if callable(self.scoring) else self.scoring
        fields = vars(self) | {'scoring': scoring}
        return cast(dict[str, Any], encode(fields, encode_estimator))

    @classmethod
    def from_fields(cls, **fields: Any) -> Self:
        """An estimator with these attributes.

        :meta private:
        """
        estimator = cls()
        vars(estimator).update(fields)
        return estimator

    def __getstate__(self) -> dict[str, Any]:
        """Pickles hold the plain form too, with the user's own objects left in it."""
        return {'version': VERSION, 'state': encode(vars(self), lambda own: own)}

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        pickled.pop('_sklearn_version', None)
        state = pickled['state'] if 'version' in pickled else pickles.migrate(pickled)
        vars(self).update(vars(self.from_fields(**decode(state))))

    def save(self, path: PathLike) -> None:
        """Writes the fitted model to a folder, in a form that loads with no code run.

        Raises:
            ValueError: If the base model cannot be stored so, or the folder holds
                something other than an earlier model of this kind.
        """
        write_folder(path, self._kind(), self.to_fields())

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Reads what :meth:`save` wrote, and runs no code from it."""
        return cls.from_fields(**decode(read_folder(path, cls._kind())))

    @classmethod
    def _kind(cls) -> str:
        return 'NDLSRegressor' if cls._is_regressor else 'NDLSClassifier'
