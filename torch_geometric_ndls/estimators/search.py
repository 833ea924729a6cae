"""Chooses settings on validation scores, a few at a time."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import product
from typing import Any, Generic, NamedTuple, TypeVar

from ..labels.scoring import Score

Settings = dict[str, Any]
Choices = Mapping[str, Sequence[Any]]
Result = TypeVar('Result')


class Trial(NamedTuple, Generic[Result]):
    settings: Settings
    score: Score
    result: Result


class Search(Generic[Result]):
    """A coordinate search that starts from the first of each setting's choices.

    Args:
        choices: The candidates for each setting.
        attempt: Tries several settings, so that it can share work between them.
    """

    def __init__(
        self,
        choices: Choices,
        attempt: Callable[[list[Settings]], Iterable[Trial[Result]]],
    ) -> None:
        self.choices, self.attempt = choices, attempt
        self.settings = {name: values[0] for name, values in choices.items()}
        self.tried: list[tuple[Settings, Score]] = []
        self._best: list[Trial[Result]] = []

    @property
    def best(self) -> Trial[Result]:
        """The earliest of the trials with the best score."""
        return self._best[0]

    def sweep(self, *names: str, margin: float = 0, **given: Sequence[Any]) -> None:
        """Tries all combinations of some settings, with the rest at their best.

        To replace the settings that were best before, they must gain the ``margin``.
        """
        least = self.best.score.soft + margin if self._best else -math.inf
        choices = {name: self.choices[name] for name in names} | given
        candidates = (
            self.settings | dict(zip(choices, values, strict=True))
            for values in product(*choices.values())
        )
        done = [settings for settings, _ in self.tried]
        if new := [settings for settings in candidates if settings not in done]:
            for trial in self.attempt(new):
                self.tried.append((trial.settings, trial.score))
                if not self._best or (
                    trial.score > self.best.score and trial.score.soft >= least
                ):
                    self._best, self.settings = [trial], trial.settings
