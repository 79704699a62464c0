"""Paired comparisons of runs, against SciPy, DeLong's variance and simulations of no difference."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import capsnets
from capsnets.cli import main
from capsnets.studies.comparison.paired import Scores, holm, paired_differences, sign_flip_test
from capsnets.studies.tables import Table, to_latex
from capsnets.tasks import get_task
from tests.files import stripes, write_class_folders
from tests.training.test_folds import IMAGES, NOISY_LABELS, linear, read_rows

TASK = get_task("classification")


def scores_of(margins, labels):
    """Those of a classifier of two classes."""
    batches = [(torch.from_numpy(np.stack([0 * margins, margins], 1)), torch.from_numpy(labels))]
    return Scores(TASK.statistic(batches, ("no", "yes")), TASK.hits(batches), TASK.counting_metrics)


@settings(max_examples=30)
@given(st.integers(0, 300), st.integers(1, 300))
def test_without_groups_the_exact_test_is_mcnemars(lost, won):
    assert sign_flip_test(np.repeat([-1, 0, 1], [lost, 5, won])) == pytest.approx(
        stats.binomtest(won, won + lost).pvalue
    )


@settings(max_examples=20)
@given(st.lists(st.integers(-6, 6), min_size=2, max_size=9))
def test_with_groups_it_is_the_permutation_test_of_their_signs(gains):
    expected = stats.permutation_test([gains], np.sum, permutation_type="samples", n_resamples=np.inf).pvalue
    assert sign_flip_test(np.array(gains)) == pytest.approx(expected)


def test_holms_method_steps_down():
    assert holm([0.04, 0.01, 0.03, 0.005]) == pytest.approx([0.06, 0.03, 0.06, 0.02])
    assert holm([0.7, 0.6]) == [1, 1]


@pytest.mark.parametrize("won", [4, 5, 6, 7])
def test_with_few_discordant_images_the_intervals_agree_with_the_exact_test(won):
    labels = np.arange(60) % 2
    baseline, model = (
        [scores_of((2.0 * labels - 1) * np.where(np.arange(60) < wrong, -1, 1), labels)] for wrong in (10, 10 - won)
    )
    for difference in paired_differences(baseline, model, np.full(60, ""), ["accuracy", "balanced_accuracy"]).values():
        assert (difference.interval[0] > 0) == (difference.p < 0.05) == (stats.binomtest(won, won).pvalue < 0.05)


def test_the_test_of_two_aucs_agrees_with_delongs():
    generator, labels = np.random.default_rng(0), np.arange(100) % 2
    shared = generator.normal(size=100)
    margins = [gain * labels + shared + generator.normal(size=100) for gain in (1, 2)]
    first, second = ((margin[labels == 1, None] > margin[labels == 0]).astype(float) for margin in margins)
    gaps = second - first
    error = np.sqrt(sum(gaps.mean(axis).var(ddof=1) / 50 for axis in (0, 1)))
    baseline, model = ([scores_of(margin, labels)] for margin in margins)
    found = paired_differences(baseline, model, np.full(100, ""), ["auc"])["auc"]
    assert found.value == pytest.approx(gaps.mean())
    assert np.diff(found.interval) / 2 == pytest.approx(stats.t.ppf(0.975, 99) * error, rel=0.03)
    assert found.p == pytest.approx(2 * stats.t.sf(gaps.mean() / error, 99), rel=0.2)


@pytest.mark.slow
@pytest.mark.parametrize("seeds", [1, 3])
def test_equal_models_seldom_differ_though_patients_and_seeds_do(seeds):
    generator, patients = np.random.default_rng(0), np.arange(120) // 10
    labels, keys, found = np.arange(120) % 2, ["accuracy", "auc"], []

    def model():
        skills = 1 + generator.normal(size=12)[patients] * (seeds == 1)
        by_seed = (skills + 0.5 * generator.normal() * (seeds > 1) for _ in range(seeds))
        return [scores_of((2 * labels - 1) * skill + generator.normal(size=120), labels) for skill in by_seed]

    for _ in range(80):
        differences = paired_differences(model(), model(), patients.astype(str), keys)
        found.append([differences[key].p < 0.05 for key in keys])
    assert (np.sum(found, axis=0) <= stats.binom.ppf(0.99, 80, 0.05)).all()


@pytest.mark.slow
def test_runs_are_paired_by_their_pixels_and_their_groups_are_remembered(capsys):
    write_class_folders(Path("a"), IMAGES, NOISY_LABELS)
    write_class_folders(Path("b"), IMAGES[::-1], NOISY_LABELS[::-1])  # under other names
    common = {"model": "tests.training.test_folds:linear", "epochs": 1, "holdout": 0.3, "progress": False}
    weak = capsnets.train(**common, data="a", learning_rate=1e-9, out="weak")
    strong = capsnets.train(**common, data="b", out="50%_strong")
    right = [
        {row["fingerprint"] for row in read_rows(run) if row["label"] == row["predicted"]} for run in (weak, strong)
    ]
    won, lost = len(right[1] - right[0]), len(right[0] - right[1])
    baseline, score, *_ = capsnets.compare([weak, strong]).scores
    assert (baseline.value, score.value) == tuple(run.metrics["test"]["accuracy"] for run in (weak, strong))
    assert score.interval == strong.metrics["test"]["intervals"]["accuracy"]
    assert (score.test, score.p) == ("mcnemar", pytest.approx(stats.binomtest(won, won + lost).pvalue))
    assert score.difference_interval[0] < score.difference == pytest.approx(score.value - baseline.value)

    shutil.copytree("weak", "copy")
    command = ["compare", "weak", "50%_strong", "copy", "--models", *[common["model"]] * 3]
    main([*command, "--json"])
    _, again, same = json.loads(capsys.readouterr().out)["scores"][:3]
    assert (again["adjusted_p"], same["p"], same["difference"]) == (min(1, 2 * score.p), 1, 0)
    main([*command, "--latex"])
    assert rf"accuracy & 50\%\_strong & {100 * score.value:.1f} (" in capsys.readouterr().out

    table = Path("copy/test_predictions.csv")
    lines = table.read_text("utf-8-sig").splitlines()
    table.write_text("\n".join(f"{line},{f'P{index % 5}' if index else 'group'}" for index, line in enumerate(lines)))
    grouped = capsnets.compare([strong, "copy"], models=[None, linear])
    assert (grouped.groups, grouped.scores[1].test) == (5, "sign_flip")

    next(Path("b").glob(f"*/{Path(read_rows(strong)[0]['image']).name}")).rename("b/plain/moved.png")
    next(Path("b").glob(f"*/{Path(read_rows(strong)[-1]['image']).name}")).rename("b/level/moved.png")
    with pytest.raises(ValueError, match="other classes or labels"):
        capsnets.compare([weak, strong])


def test_runs_on_other_images_under_the_same_names_are_refused(run, tiny):
    data = {"train": stripes(30), "test": stripes(30, seed=2)}
    np.savez(
        "other.npz",
        **{f"{split}_{kind}": data[split][index] for split in data for index, kind in enumerate(("images", "labels"))},
    )
    other = capsnets.train(**tiny | {"data": "other.npz", "epochs": 1})
    assert [row["image"] for row in read_rows(other)] == [row["image"] for row in read_rows(run)]
    with pytest.raises(ValueError, match="not tested on the same images: of their 30 and 30, 0 have the same pixels"):
        capsnets.compare([run, other])
    assert capsnets.compare([run, other], data=stripes(12, seed=3)).images == 12


@pytest.mark.parametrize(
    ("runs", "options", "message"),
    [
        ("ab", {}, "a list of two or more runs"),
        (["a", "./a"], {}, "given twice"),
        (["a", "b"], {"names": ["x"]}, "names must be a list of as many"),
        (["a", "b"], {"names": ["x", "x"]}, "two or more names"),
        (["a", "b"], {"split": "out_of_fold"}, "a is no cross-validation"),
    ],
)
def test_mistakes_are_explained(runs, options, message):
    with pytest.raises(ValueError, match=message):
        capsnets.compare(runs, **options)


def test_names_stay_text_in_latex():
    text = to_latex(Table("5%", ["model", "gain"], [[r"[\input{a}] & $b_c^d~#<e>--f-g", "-1.0 ± 2"]]))
    assert r"\caption{5\%.}" in text
    assert (
        r"{[}\textbackslash{}input\{a\}{]} \& \$b\_c\textasciicircum{}d\textasciitilde{}\#$<$e$>${-}{-}f-g"
        r" & $-$1.0 $\pm$ 2 \\"
    ) in text


@pytest.mark.slow
def test_a_study_compares_cross_validated_models_out_of_fold():
    write_class_folders(Path("photos"), IMAGES[:45], NOISY_LABELS[:45])
    models = ["tests.training.test_folds:linear", "pt_small:{channels: [8], widths: [[4, 4]], class_dim: 4}"]
    scores, paired = capsnets.study("compare", data="photos", models=models, folds=2, seeds=1, epochs=1, progress=False)
    assert paired.title == "Paired comparison on 45 images, each predicted out of fold"
    for alone, beside in zip(scores.rows, paired.rows, strict=False):
        assert float(beside[2].split()[0]) == pytest.approx(float(alone[1]), abs=0.06)
    assert all("McNemar" in Path(f"studies/compare/results.{kind}").read_text() for kind in ("md", "tex", "html"))


@pytest.mark.slow
def test_the_spread_of_seeds_widens_their_interval():
    data = IMAGES, NOISY_LABELS
    runs = [
        capsnets.train(data=data, model=linear, epochs=1, holdout=0.3, seed=seed, progress=False) for seed in range(3)
    ]
    scores = capsnets.compare(runs, names=["a", "a", "b"], data=data).scores
    score = next(score for score in scores if score.metric == "auc")
    low, high = np.mean([run.metrics["test"]["intervals"]["auc"] for run in runs[:2]], axis=0)
    assert score.std > 0
    assert score.interval[0] < low < score.value < high <= score.interval[1]
