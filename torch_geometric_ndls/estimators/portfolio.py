"""Fits each member once, and lets the validation rows weight and smooth them."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from ..features.columns.projection import sample_rows
from ..features.neighborhood.snapshots import known_in
from ..features.neighborhood.stage import FeatureStage
from ..features.neighborhood.table import BlockTable
from ..features.neighborhood.view import GraphView
from ..labels.blending import blend_weights, choose
from ..labels.kinds import KINDS, Thresholds
from ..smoothing.labels import Known, LabelSmoothing
from .base import Examples, predict_rows
from .choices import SMOOTHED, Settings
from .pipeline import Fallback, Member, Pipeline
from .plan import Plan

# The share of training rows that hear of too few labels for a model to be trusted.
THIN_SHARE = 0.01
# The share of the unlabelled rows whose predictions a round of retraining learns.
CONFIDENT_SHARE = 0.7
# Guesses weigh no more than the labels in all, so more rows would only cost time.
MAX_GUESSED_ROWS = 6_000


class Trial(NamedTuple):
    """A fitted member, with its settings and its predictions of the validation rows."""

    settings: Settings
    member: Member
    predictions: Tensor


class Outcome(NamedTuple):
    """A pipeline, its heaviest member's settings and its validation predictions."""

    settings: Settings
    pipeline: Pipeline
    predictions: Tensor


class Portfolio:
    """Computes the blocks that a plan needs, and fits its members on them.

    Args:
        plan: The problem, and what to fit.
        count_fit: Is called after each fit.

    Attributes:
        trials: All the members that were fitted.
    """

    def __init__(self, plan: Plan, count_fit: Callable[[], object]) -> None:
        self.plan = plan
        self.count_fit = count_fit
        labels, self.snapshots, _, self.run = plan.problem
        self.known = Known(labels.train, labels.train_targets)
        self.labels = plan.sampled_labels()
        self.trials: list[Trial] = []
        self.stages = [plan.stages(settings) for settings in plan.members]
        depths = [stage.depth for stage in self.stages if stage.depth]
        self.snapshots.expect(depths + [each[:2] for each in plan.smoothings() if each])

        unlabelled = self._unlabelled() if any(plan.rounds) else self.labels.val[:0]
        parts = self.labels.train, self.labels.val, unlabelled
        rows = torch.cat(parts)
        self.table = BlockTable.gather(self.stages, self.snapshots, rows, self.known)
        # The positions of the three kinds of row in the table.
        sizes = [len(part) for part in parts]
        self.train, self.val, self.unlabelled = torch.arange(len(rows)).split(sizes)

    def fit(self) -> tuple[Outcome, Outcome | None]:
        """The best pipeline that reads no labels, and one that does if it is better."""
        plan = self.plan
        for settings, stage in zip(plan.members, self.stages, strict=True):
            self._fit_member(settings, stage)
        latest = [trial for trial in self.trials if not trial.member.features.labels]
        for number in range(1, max(plan.rounds) + 1):
            latest = self._retrain(latest, number)

        readers = [trial for trial in self.trials if trial.member.features.labels]
        others = [
            trial
            for trial in self.trials
            if trial.settings['rounds'] in plan.rounds
            and not trial.member.features.labels
        ]
        mean = self._average(others)
        plain = self._with_thresholds(self._smooth(mean, spreads_known=False))
        if True not in plan.known_labels:
            return plain, None
        if readers:
            listed = [t for t in others if t.settings['blocks'] in plan.block_sets]
            mean = self._with_fallback(self._average(readers + listed), mean.pipeline)
        informed = self._with_thresholds(self._smooth(mean, spreads_known=True))
        is_gain = self._judge(informed.predictions) > self._judge(plain.predictions)
        return plain, informed if is_gain or plan.insists_on_labels else None

    def score(self, predictions: Tensor, thresholds: Thresholds = 0.5) -> float:
        """The score of predictions of the validation rows, or NaN without any."""
        score = self.run.scoring(predictions, self.labels.val_targets, thresholds)
        return score.value if len(predictions) else torch.nan

    def _fit_member(self, settings: Settings, stage: FeatureStage) -> None:
        if stage.blocks not in (SMOOTHED, ('own',)):
            sample = self.table.reader(stage, self.train).sample()
            stage = stage.balanced(self.table.view, sample)
        train = Examples(
            self.table.reader(stage, self.train), self.labels.train_targets
        )
        try:
            self._train(settings | {'rounds': 0}, stage, train)
        except ValueError:
            # A user's model may take only their columns: counts, say, or just so many.
            is_ours = self.plan.estimator is None
            is_first_set = settings['blocks'] == self.plan.members[0]['blocks']
            if is_ours or is_first_set or 'blocks' in self.plan.choices:
                raise

    def _train(self, settings: Settings, stage: FeatureStage, train: Examples) -> Trial:
        val = Examples(self.table.reader(stage, self.val), self.labels.val_targets)
        model = self.plan.base_model(settings, train.x.width)
        predictor = model.train(train, val, self.run)
        predictions = predict_rows(predictor, val.x, self.run.ranks)
        self.trials.append(Trial(settings, Member(stage, predictor), predictions))
        self.count_fit()
        return self.trials[-1]

    def _retrain(self, trials: list[Trial], number: int) -> list[Trial]:
        """Fits the members anew, with their confident predictions as more labels.

        Validation rows are among the guessed ones, so they stay a fair sample.
        """
        mean = self._average(trials)
        teacher = self._smooth(mean, True in self.plan.known_labels).pipeline
        rows = self.table.rows[self.unlabelled]
        (probabilities,) = self._variants(teacher, [teacher.smoothing], rows)
        confidence = probabilities.amax(dim=1)
        if self.run.kind == 'multilabel':
            confidence = (probabilities - 0.5).abs().mean(dim=1)
        count = round(CONFIDENT_SHARE * len(rows))
        kept = confidence.argsort(descending=True, stable=True)[:count]
        guesses = KINDS[self.run.kind].decide(probabilities[kept])

        weights = torch.ones(len(self.train) + count)
        weights[len(self.train) :] = min(len(self.train) / max(count, 1), 1)
        positions = torch.cat([self.train, self.unlabelled[kept]])
        targets = torch.cat([self.labels.train_targets, guesses])
        return [
            self._train(
                settings | {'rounds': number},
                member.features,
                Examples(
                    self.table.reader(member.features, positions), targets, weights
                ),
            )
            for settings, member, _ in trials
            if teacher.weight_of(member)
        ]

    def _average(self, trials: list[Trial]) -> Outcome:
        weights = blend_weights([trial.predictions for trial in trials], self._judge)
        pairs = sorted(zip(weights, trials, strict=True), key=lambda pair: -pair[0])
        members = [t.member._replace(weight=weight) for weight, t in pairs if weight]
        mean = torch.stack([weight * t.predictions for weight, t in pairs]).sum(dim=0)
        return Outcome(pairs[0][1].settings, Pipeline(self.run.kind, members), mean)

    def _with_fallback(self, mean: Outcome, plain: Pipeline) -> Outcome:
        stage = next((stage for stage in mean.pipeline.stages if stage.labels), None)
        if stage is None:
            return mean
        coverage = self.table.coverage(stage)[self.train].sort().values
        least = coverage[int(THIN_SHARE * len(coverage))]
        fallback = Fallback(plain, max(float(least), torch.finfo(least.dtype).tiny))
        pipeline = replace(mean.pipeline, fallback=fallback)
        return Outcome(mean.settings, pipeline, pipeline.mean(self.table, self.val))

    def _smooth(self, mean: Outcome, spreads_known: bool) -> Outcome:
        """A mean with the label smoothing that suits it best."""
        pipeline = replace(mean.pipeline, spreads_known=spreads_known)
        options = self.plan.smoothings(spreads_known)
        results = [mean.predictions]
        if any(options):
            results = self._variants(pipeline, options, self.labels.val)
        candidates = dict(zip(options, results, strict=True))
        best = choose(candidates, self._judge)
        settings = mean.settings | {
            'label_eps': best and best.eps,
            'label_hops': best.max_hops if best else 0,
        }
        if spreads_known and self.run.kind == 'regression':
            settings['residuals'] = bool(best and best.residuals)
        return Outcome(settings, replace(pipeline, smoothing=best), candidates[best])

    def _variants(
        self, pipeline: Pipeline, options: list[LabelSmoothing | None], rows: Tensor
    ) -> list[Tensor]:
        """Some rows' predictions under each smoothing, from one run of the members."""
        settings = [option for option in options if option]

        def compute(view: GraphView, rows: Tensor) -> list[Tensor]:
            known = known_in(view, self.known)
            if not settings:
                return [pipeline.unsmoothed(view, rows, known)]
            key = 'unsmoothed', *pipeline.members
            if key not in view.cache:
                view.forget('unsmoothed')
                every = torch.arange(self.snapshots.num_rows)
                view.cache[key] = pipeline.unsmoothed(view, every, known)
            own = view.cache[key]
            smoothed = iter(pipeline.smooth(view, settings, own, known, rows))
            return [next(smoothed) if option else own[rows] for option in options]

        return self.snapshots.gather_many(rows, compute)

    def _with_thresholds(self, outcome: Outcome) -> Outcome:
        scoring, targets = self.run.scoring, self.labels.val_targets
        if not scoring.needs_thresholds or len(targets) == 0:
            return outcome
        thresholds = scoring.choose_thresholds(outcome.predictions, targets)
        pipeline = replace(outcome.pipeline, thresholds=thresholds)
        return outcome._replace(pipeline=pipeline)

    def _judge(self, predictions: Tensor) -> float:
        return self.run.scoring(predictions, self.labels.val_targets).soft

    def _unlabelled(self) -> Tensor:
        """A sample of the nodes outside the training split, up to the last label."""
        labels, time = self.labels, self.snapshots.time
        is_other = torch.ones(self.snapshots.num_rows, dtype=torch.bool)
        if time is not None:
            is_other = time <= time[torch.cat([labels.train, labels.val])].max()
        rows = is_other.index_fill_(0, labels.train, False).nonzero()[:, 0]
        limit = max(MAX_GUESSED_ROWS, len(labels.train))
        return rows[sample_rows(len(rows), limit, self.run.seed)]
