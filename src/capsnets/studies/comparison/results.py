"""What a comparison found, and its table."""

from typing import Any, NamedTuple

from capsnets.studies.comparison.paired import JACKKNIFE, MCNEMAR, SIGN_FLIP
from capsnets.studies.tables import Table, to_latex, to_markdown

_TESTS = {
    MCNEMAR: "McNemar's exact test",
    SIGN_FLIP: "an exact sign-flip test of whole groups",
    JACKKNIFE: "a paired jackknife t-test",
}


class Score(NamedTuple):
    """One model's result in one metric, as fractions. The baseline has `None` from `difference` on."""

    metric: str
    """Its key, as in `metrics.json`."""
    name: str
    value: float
    """With several runs of one name, their mean."""
    interval: list[float] | None
    """At 95%. That of several runs allows for their spread too."""
    std: float | None
    """The sample standard deviation of several runs."""
    difference: float | None = None
    """`value` less the baseline's."""
    difference_interval: list[float] | None = None
    """At 95%."""
    p: float | None = None
    """Two-sided."""
    adjusted_p: float | None = None
    """By Holm's method, over all models' differences in this metric."""
    test: str | None = None
    """One of "mcnemar", "sign_flip" and "jackknife"."""


class Comparison(NamedTuple):
    """What `compare` returns."""

    scores: list[Score]
    """For each metric, the baseline's and then the other models'."""
    titles: dict[str, str]
    """Of the metrics, by key."""
    split: str
    """Either "test" or "out_of_fold"."""
    images: int
    groups: int

    def to_table(self) -> Table:
        rows = [
            [self.titles[score.metric], score.name, _score_cell(score), *_difference_cells(score)]
            for score in self.scores
        ]
        kind = "test images" if self.split == "test" else "images, each predicted out of fold"
        groups = f", in {self.groups:,} groups" if self.groups < self.images else ""
        header = ["metric", "model", "score, %", "difference", "95% interval", "p"]
        return Table(f"Paired comparison on {self.images:,} {kind}{groups}", header, rows, 2, note=self._note())

    def to_markdown(self) -> str:
        return to_markdown(self.to_table())

    def to_latex(self) -> str:
        """A `table` environment, which needs the package booktabs."""
        return to_latex(self.to_table())

    def to_json(self) -> dict[str, Any]:
        """In the types of JSON."""
        return self._asdict() | {"scores": [score._asdict() for score in self.scores]}

    def _note(self) -> str:
        sentences = [f"Differences are in points, from {self.scores[0].name}."]
        if any(score.interval for score in self.scores):
            sentences.append("A score's 95% interval is in brackets.")
        if any(score.std is not None for score in self.scores):
            sentences.append("After ± is the standard deviation over seeds, which the tests and intervals allow for.")
        tests = []
        for test, description in _TESTS.items():
            if titles := dict.fromkeys(self.titles[score.metric] for score in self.scores if score.test == test):
                tests.append(f"{description} ({', '.join(titles)})")
        sentences.append(f"The two-sided p is from {' and '.join(tests)}.")
        if self.groups < self.images:
            sentences.append("All count whole groups.")
        if (others := len({score.name for score in self.scores}) - 1) > 1:
            sentences.append(f"Within each metric, p is adjusted for the {others} comparisons by Holm's method.")
        return " ".join(sentences)


def _score_cell(score: Score) -> str:
    value = f"{100 * score.value:.1f}"
    if score.std is not None:
        value += f" ± {100 * score.std:.1f}"
    return f"{value} ({' to '.join(f'{100 * bound:.1f}' for bound in score.interval)})" if score.interval else value


def _difference_cells(score: Score) -> list[str]:
    if score.difference is None or score.difference_interval is None or score.adjusted_p is None:
        return ["", "", ""]
    difference, low, high = (f"{100 * value:+.1f}" for value in (score.difference, *score.difference_interval))
    return [difference, f"{low} to {high}", "<0.001" if score.adjusted_p < 0.001 else f"{score.adjusted_p:.3f}"]
