"""What a fit consists of, by rules on the numbers of rows, columns and classes.

A setting that the user gave replaces the rule for it, and each combination of the
given candidates is a member of its own.
"""

from itertools import product

from ..features.neighborhood.inputs import MAX_WIDTH
from ..features.neighborhood.stage import read_blocks
from ..graph.label_time import is_table
from ..labels.encoding import Labels
from ..smoothing.labels import MAX_SCORES, LabelSmoothing
from .base import BaseModel, Problem, sample_positions
from .choices import SMOOTHED, Choices, Settings
from .sklearn_model import DefaultTrees
from .stages import Stages
from .torch_model import TorchModel

# With fewer labels, a class and in all, guesses for other nodes are worth learning.
FEW_OF_A_CLASS, FEW_LABELS = 100, 2_000
# From here on, a pass over the graph costs about as much as a small model.
MANY_EDGES = 2**20
# Each class is a column for each path that labels take.
MAX_LABEL_OUTPUTS = 64
# Trees search all columns for each class, and their leaves need rows.
MAX_TREE_COLUMNS, MIN_TREE_ROWS = 2000, 200
# Tables with times suit trees at any width, while each round grows at most so many.
MAX_TIMED_TREES = 10
# With more labels a class, the model has learned all that smoothing could add.
AMPLE_LABELS = 5_000
# The default MLP sees this many rows in all, over at least two epochs.
MLP_ROWS = 2**19
MAX_TRAIN_ROWS = MLP_ROWS // 2
# Up to so many outputs, half as many hidden units do as well.
FEW_OUTPUTS = 8
# The member without a graph reads all columns of a training table up to this size.
MAX_UNPROJECTED_ENTRIES = 2**23
# So many validation rows tell candidates apart to a few tenths of a point.
MAX_VAL_ROWS = 2**14

Eps = tuple[float | None, ...]


class Plan:
    """The members, rounds and label smoothings of one fit.

    Args:
        problem: The problem.
        choices: The candidates that the user gave.
        estimator: The user's base model, if any.
        embeddings: The attribute that holds embeddings.

    Attributes:
        stages: Fits the feature stage of a member.
        block_sets: The sets of blocks. One with ``'labels'`` is also fitted without.
        members: The settings of each member.
        is_large: Whether each pass over the graph counts.
        has_few_labels: Whether most is to be gained from the unlabelled nodes.
        rounds: After how many rounds of retraining a model may be a member.
    """

    def __init__(
        self,
        problem: Problem,
        choices: Choices,
        estimator: BaseModel | None,
        embeddings: str | None,
    ) -> None:
        self.problem = problem
        self.choices = choices
        self.estimator = estimator
        # A module of the user's has a width of its own.
        self.is_width_open = getattr(estimator, 'module', None) is None
        self.stages = Stages(problem, embeddings, self.is_width_open)

        self.num_labels = len(problem.labels.train)
        self.is_timed = problem.snapshots.time is not None
        self.is_large = problem.snapshots.whole.graph.num_edges >= MANY_EDGES
        few = min(FEW_OF_A_CLASS * problem.run.num_outputs, FEW_LABELS)
        few = min(few, problem.snapshots.num_rows // 4)
        self.has_few_labels = self.num_labels < few and not self.is_timed

        self.known_labels = choices.get('known_labels', (False, True))
        self.block_sets = choices.get('blocks') or self._block_sets()
        self.members = self._members()
        rounds = (0, 1, 2, 3) if self.has_few_labels else (0,)
        self.rounds = choices.get('rounds', rounds)
        if len(problem.labels.val) == 0:  # Nothing could tell candidates apart.
            self.members = self.members[: 1 + ('labels' in self.block_sets[0])]
            self.rounds = self.rounds[:1]

    @property
    def insists_on_labels(self) -> bool:
        """Whether the user asks for known labels to be read even where they hurt."""
        block_sets = self.choices.get('blocks', [SMOOTHED])
        return False not in self.known_labels or all('labels' in s for s in block_sets)

    def smoothings(self, spreads_known: bool = False) -> list[LabelSmoothing | None]:
        """The candidates for the last stage, of which :obj:`None` leaves it out."""
        run = self.problem.run
        is_deep = self.has_few_labels and not self.is_large
        eps: Eps = (0.1, None, 0.3, 0.015) if is_deep else (0.05, None)
        # Under the time rule, all nodes would be predicted anew in each snapshot.
        if (
            self.is_timed
            or self.problem.snapshots.num_rows * run.num_outputs > MAX_SCORES
            or self.num_labels > AMPLE_LABELS * run.num_outputs
        ):
            eps = (None,)
        options = product(
            self.choices.get('label_eps', eps),
            self.choices.get('label_hops', (200, 10, 2) if is_deep else (4,)),
            (0.0,) if is_deep or 'label_eps' in self.choices else (0.0, 0.5, 0.75),
            (True, False) if spreads_known and run.kind == 'regression' else (False,),
        )
        settings = (
            None if eps is None else LabelSmoothing(eps, hops, alpha, 1.0, residuals)
            for eps, hops, alpha, residuals in options
        )
        return list(dict.fromkeys(settings))

    def sampled_labels(self) -> Labels:
        """The rows that get blocks: no more than the models have use for."""
        labels, seed = self.problem.labels, self.problem.run.seed
        limit = MAX_TRAIN_ROWS if self.estimator is None else self.num_labels
        train = sample_positions(labels.train_targets, limit, seed)
        val = sample_positions(labels.val_targets, MAX_VAL_ROWS, seed)
        rows = labels.train[train], labels.val[val]
        targets = labels.train_targets[train], labels.val_targets[val]
        return Labels(labels.encoding, *rows, *targets)

    def base_model(self, settings: Settings, width: int) -> BaseModel:
        """The model of a member with so many columns."""
        if self.estimator is not None:
            return self.estimator
        if settings['model'] == 'trees':
            return DefaultTrees()
        rows = min(self.num_labels, MAX_TRAIN_ROWS)
        epochs = max(MLP_ROWS // rows, 2)
        if epochs >= TorchModel.epochs:
            return TorchModel()
        if self.problem.run.num_outputs <= FEW_OUTPUTS:
            return TorchModel(hidden=[128], dropout=0.2, epochs=epochs)
        return TorchModel(hidden=[256 if width <= 512 else 128], epochs=epochs)

    def _block_sets(self) -> tuple[tuple[str, ...], ...]:
        """The paper's block alone, and all blocks that the graph has columns for."""
        extra = {'embeddings'} if self.stages.embeddings else set()
        if 'feature_eps' in self.choices or not self.is_width_open:
            return (SMOOTHED + tuple(extra),)
        blocks = {'own'} | extra
        has_room = self.problem.run.num_outputs <= MAX_LABEL_OUTPUTS
        labels = {'labels'} if has_room and not self.has_few_labels else set()
        whole = self.problem.snapshots.whole
        is_timed_table = self.is_timed and is_table(whole.graph, whole.node_type)
        if is_timed_table and any(t.has_events for t in self.stages.history.trails):
            # Other blocks would count earlier questions, which later tables may drop.
            return (read_blocks([*blocks, 'history', *labels]),)
        if (neighborhood := self.stages.neighborhood).paths:
            blocks |= {'smoothed', 'degree', 'means'} | neighborhood.optional_blocks()
            blocks |= labels
        if self.is_large and self.stages.own.structure:
            blocks.remove('own')  # Unsmoothed, few directions of many links are noise.
        every = read_blocks(list(blocks))
        # With many labels, the paper's block alone seldom repays its passes.
        is_spare = self.is_large and not self.has_few_labels and self.estimator is None
        return (every,) if is_spare else (SMOOTHED, every)

    def _members(self) -> list[Settings]:
        is_open = not self.is_timed and 'model' not in self.choices
        grows_trees_once = self.is_large and is_open
        members = []
        for listed in self.block_sets:
            plain = tuple(block for block in listed if block != 'labels')
            for model in self.choices.get('model') or self._models(plain):
                sets = [plain, listed] if True in self.known_labels else [plain]
                if model == 'trees' and grows_trees_once:
                    sets = sets[-1:]
                for settings in self._settings(plain):
                    members += [{'blocks': s, 'model': model} | settings for s in sets]
        return [each for at, each in enumerate(members) if each not in members[:at]]

    def _models(self, blocks: tuple[str, ...]) -> tuple[str | None, ...]:
        if self.estimator is not None:
            return (None,)
        if blocks == SMOOTHED or self.num_labels < MIN_TREE_ROWS:
            return ('mlp',)
        trees = self.problem.run.trees_per_round
        width = self.stages.width(blocks)
        # On projected words an MLP does as well, at a fraction of the cost.
        is_cheap = trees * width <= MAX_TREE_COLUMNS and not self.stages.has_words
        is_wanted = trees <= (MAX_TIMED_TREES if self.is_timed else 1)
        return ('mlp', 'trees') if is_cheap or is_wanted else ('mlp',)

    def _settings(self, blocks: tuple[str, ...]) -> list[Settings]:
        """The feature settings of the members with these blocks."""
        is_torch = isinstance(self.estimator, TorchModel | None)
        is_alone = blocks == SMOOTHED
        is_paper = is_alone and self.has_few_labels
        # Without features, a node has little of its own for deep smoothing to blur.
        eps = 0.015 if is_paper and self.stages.own.structure else 0.05
        # Rows of length 1 keep long texts from ruling the means that few labels see.
        prefers_rows = is_alone and self.num_labels < FEW_LABELS
        defaults = {
            # Finding the one that suits takes passes over all features.
            'scaling': self.choices.get('scaling')
            or (self.stages.suited_scaling(is_torch, prefers_rows),),
            'feature_eps': (eps, None) if is_alone and not is_paper else (eps,),
            'feature_hops': (200,) if is_alone and not self.is_large else (10,),
            'alpha': (0.15,) if is_alone else (0.0,),
        }
        own = self.stages.own
        is_wide = len(own.names) > MAX_WIDTH and own.projection is None
        may_project = is_wide and is_torch and self.is_width_open
        # Few rows would fit the noise in the weaker directions.
        width = MAX_WIDTH // 2 if self.num_labels < FEW_LABELS else MAX_WIDTH
        members = []
        for values in product(*(self.choices.get(*item) for item in defaults.items())):
            settings = dict(zip(defaults, values, strict=True))
            usual = width if may_project and settings['scaling'] else None
            if settings['feature_eps'] is None:
                settings |= {'feature_hops': 0, 'alpha': 0.0}
                # A projection loses what only a few columns say.
                if self.num_labels * len(own.names) <= MAX_UNPROJECTED_ENTRIES:
                    usual = None
            for components in self.choices.get('components', (usual,)):
                members.append(settings | {'components': components})
        return members
