import csv

import numpy as np
import pytest
from sacrebleu.metrics import BLEU
from scipy import optimize, special, stats

from evalbus_reporter.stats.agreement import krippendorff_alpha, prediction_powered
from evalbus_reporter.stats.base import UNIT, Bounds
from evalbus_reporter.stats.bleu import corpus_bleu, paired_bleu
from evalbus_reporter.stats.bradley_terry import bradley_terry
from evalbus_reporter.stats.intervals import t_interval, wilson
from evalbus_reporter.stats.paired import holm, tango, unpaired
from evalbus_reporter.stats.sequential import sequential_difference
from evalbus_reporter.stats.series import Series, all_of_k, any_of_k, difference, estimate
from evalbus_shared.domain.plan import FigureInfo
from evalbus_shared.domain.report import Alpha, Figure
from tests.support.simulations import MEAN, SHARE, series_of

UNBOUNDED = FigureInfo(name="length")


@pytest.fixture
def rng():
    return np.random.default_rng(7)


@pytest.mark.parametrize(("hits", "n"), [(0, 1), (3, 4), (0, 20), (20, 20), (742, 1319)])
def test_wilson_equals_scipys(hits, n):
    expected = stats.binomtest(hits, n).proportion_ci(method="wilson")
    figure = wilson(hits, n)
    assert (figure.low, figure.high) == pytest.approx(tuple(expected), abs=1e-12)


@pytest.mark.parametrize("n", [2, 5, 300])
def test_the_t_interval_and_the_paired_test_equal_scipys(rng, n):
    a, b = rng.normal(size=(2, n))
    figure = estimate(series_of(a, UNBOUNDED))
    assert (figure.low, figure.high) == pytest.approx(stats.ttest_1samp(a, 0).confidence_interval())
    gap, expected = difference(*(series_of(x, UNBOUNDED) for x in (a, b))), stats.ttest_rel(a, b)
    assert (gap.p, gap.low, gap.high) == pytest.approx(
        (expected.pvalue, *expected.confidence_interval())
    )


@pytest.mark.parametrize(("only_a", "only_b"), [(9, 0), (3, 12), (5, 5), (400, 480)])
def test_mcnemar_is_the_exact_binomial_test_on_the_disagreements(only_a, only_b):
    a = [1] * only_a + [0] * only_b + [1, 0] * 10
    b = [0] * only_a + [1] * only_b + [1, 0] * 10
    gap = difference(series_of(a), series_of(b))
    assert gap.test == "mcnemar"
    assert gap.p == pytest.approx(stats.binomtest(only_a, only_a + only_b).pvalue)
    assert gap.low < gap.value == (only_a - only_b) / len(a) < gap.high


@pytest.mark.parametrize(("won", "lost", "n"), [(12, 2, 50), (0, 1, 44), (7, 1, 21), (0, 0, 100)])
def test_tangos_ends_are_where_the_score_test_just_rejects(won, lost, n):
    def score(lead):
        def misfit(losing):
            chances = [losing + lead, losing, 1 - 2 * losing - lead]
            return -special.xlogy([won, lost, n - won - lost], chances).sum()

        possible = (max(0, -lead), (1 - lead) / 2)
        losing = optimize.minimize_scalar(misfit, bounds=possible, options={"xatol": 1e-10}).x
        return (won - lost - n * lead) / np.sqrt(n * (2 * losing + lead * (1 - lead)))

    assert [score(end) for end in tango(won, lost, n)] == pytest.approx([1.96, -1.96], abs=1e-3)


@pytest.mark.parametrize("n", [50, 100, 200, 300, 500, 1000])
@pytest.mark.parametrize("margin", [0.01, 0.02, 0.05])
@pytest.mark.parametrize("info", [SHARE, MEAN], ids=["share", "mean"])
def test_a_model_that_only_loses_and_by_its_margin_rarely_passes(info, margin, n):
    def passes(lost):
        gap = difference(series_of(np.arange(n) >= lost, info), series_of(np.ones(n), info))
        return gap.low >= -margin

    passing = [lost for lost in range(int(n * margin) + 1) if passes(lost)]
    assert stats.binom.pmf(passing, n, margin).sum() <= 0.025
    assert bool(passing) == (n * margin > 3.9)


def test_models_are_compared_on_the_samples_that_both_have():
    gap = difference(series_of([1, 1, np.nan, 1]), series_of([0, np.nan, 1, 1]))
    assert (gap.value, gap.n) == (0.5, 2)


def test_holm_steps_down_and_skips_tests_that_were_not_made():
    assert holm([0.01, None, 0.04, 0.03, 0.005]) == pytest.approx([0.03, None, 0.06, 0.06, 0.02])
    assert holm([0.9, 0.8]) == [1, 1]
    assert holm([]) == []


@pytest.mark.parametrize("info", [SHARE, MEAN, FigureInfo(name="answers", kind="count")])
def test_a_figure_over_nothing_has_no_value(info):
    nothing = series_of([np.nan, np.nan], info)
    assert estimate(nothing) == estimate(nothing, sequential=True) == Figure(value=None, n=0)
    assert difference(nothing, nothing).p is None


def test_a_few_equal_scores_do_not_make_an_interval_of_no_width():
    few, many = (t_interval(np.full(n, 4.0), Bounds(1, 5)) for n in (3, 300))
    assert few.low < many.low < 4 < many.high < few.high


def test_a_constant_lead_needs_six_samples_to_count():
    five, six = (difference(series_of([0.3] * n, MEAN), series_of([0.1] * n, MEAN)) for n in (5, 6))
    assert five.p > 0.05 > six.p


def test_repeats_of_a_sample_are_one_observation():
    once = [0.2, 0.4, 0.9, 0.5]
    ten_times = estimate(series_of(np.repeat([once], 10, axis=0).T, MEAN))
    assert vars(ten_times) == pytest.approx(vars(estimate(series_of(once, MEAN))))


def test_pass_at_k_and_pass_to_the_k():
    hits, tries = np.array([2.0, 0, 4, 1]), np.array([4.0, 4, 4, 1])
    assert any_of_k(hits, tries, 2) == pytest.approx([5 / 6, 0, 1])
    assert all_of_k(hits, tries, 2) == pytest.approx([1 / 6, 0, 1])


def test_the_sequential_interval_leaves_zero_just_when_its_test_does(rng):
    for lead in np.linspace(-0.3, 0.3, 25):
        gap = sequential_difference(rng.uniform(-0.7, 0.7, 100) + lead, UNIT)
        assert gap.low < gap.value < gap.high
        assert (gap.p <= 0.05) == (gap.low > 0 or gap.high < 0)


def texts(rng, count, most_words):
    sizes = rng.integers(0, most_words, count)
    return [" ".join(rng.choice(list("abcdef"), size)) for size in sizes]


def bleu_rows(answers, references):
    scorer = BLEU(effective_order=True)
    scores = [scorer.sentence_score(a, [r]) for a, r in zip(answers, references, strict=True)]
    return np.array([[s.sys_len, s.ref_len, *s.counts, *s.totals, 1, 0] for s in scores], float)


@pytest.mark.parametrize(("count", "most_words"), [(1, 3), (2, 4), (3, 6), (30, 12)])
def test_corpus_bleu_equals_sacrebleus(rng, count, most_words):
    for _ in range(15):
        answers, references = texts(rng, count, most_words), texts(rng, count, most_words)
        expected = BLEU(effective_order=True).corpus_score(answers, [references]).score / 100
        assert corpus_bleu(bleu_rows(answers, references)).value == pytest.approx(expected)


def test_grouping_many_samples_keeps_bleu_and_narrows_its_interval_as_it_should(rng):
    rows = bleu_rows(texts(rng, 500, 20), texts(rng, 500, 20))
    small, large = corpus_bleu(rows), corpus_bleu(np.tile(rows, (16, 1)))
    assert large.value == pytest.approx(small.value)
    assert (small.high - small.low) / (large.high - large.low) == pytest.approx(4, rel=0.15)


def test_the_paired_bootstrap_finds_a_real_gap_and_no_other(rng):
    references = texts(rng, 60, 20)
    good, poor = bleu_rows(references, references), bleu_rows(texts(rng, 60, 20), references)
    assert paired_bleu(good, poor).p < 1e-6
    assert paired_bleu(poor, poor).p == 1
    assert paired_bleu(good[:2], poor[:2]).p >= 0.5


def test_failed_answers_lower_bleu_by_their_share():
    rows = np.vstack([bleu_rows(["a b c d"] * 3, ["a b c d"] * 3), np.zeros(12)])
    series = Series(FigureInfo(name="bleu", kind="bleu"), rows, rows[:, 10], 1 - rows[:, 10])
    assert estimate(series).value == 1
    assert estimate(series.with_errors_as(0)).value == 0.75


def test_bradley_terry_maximises_the_likelihood(rng):
    pairs = [(0, 1), (0, 2), (1, 2), (2, 3)]
    points = rng.choice([0, 0.5, 1, 1], (80, 4))
    won = points.sum(axis=0) + 0.5

    def loss(strengths):
        gaps = np.array([strengths[a] - strengths[b] for a, b in pairs])
        return won @ np.logaddexp(0, -gaps) + (81 - won) @ np.logaddexp(0, gaps)

    best = optimize.minimize(loss, np.zeros(4)).x
    ratings, _ = bradley_terry(pairs, points, np.ones_like(points))
    assert ratings == pytest.approx(1000 + (best - best.mean()) * 400 / np.log(10), abs=0.01)


def test_a_model_that_never_loses_has_a_finite_rating():
    wins = np.full((50, 3), 10_000.0)
    ratings, resampled = bradley_terry([(0, 1), (0, 2), (1, 2)], wins, wins)
    assert np.isfinite(resampled).all()
    assert ratings[0] > ratings[1] > ratings[2]


def test_alpha_gives_krippendorffs_published_values(public_data):
    with (public_data / "krippendorff/ratings.csv").open() as file:
        units = [[float(cell) for cell in row[1:] if cell] for row in list(csv.reader(file))[1:]]
    published = {"nominal": 0.743, "ordinal": 0.815, "interval": 0.849, "ratio": 0.797}
    assert vars(krippendorff_alpha(units)) == pytest.approx(published, abs=0.0005)


@pytest.mark.parametrize("units", [[], [[1], [2]], [[3, 3], [3, 3]]])
def test_alpha_is_undefined_without_two_raters_and_two_scores(units):
    assert krippendorff_alpha(units) == Alpha()


def test_a_judge_that_knows_nothing_costs_the_reviewers_almost_nothing(rng):
    reviewers = np.where(np.arange(2000) < 100, rng.uniform(1, 5, 2000), np.nan)
    alone = t_interval(reviewers[:100])
    for judge in (rng.uniform(1, 5, 2000), np.full(2000, 5.0)):
        corrected = prediction_powered(judge, reviewers, Bounds(1, 5))
        assert (corrected.low, corrected.high) == pytest.approx((alone.low, alone.high), abs=0.05)


def test_the_unpaired_interval_of_two_shares_is_newcombes():
    """The first example of Newcombe (1998), method 10."""
    gap = unpaired(wilson(56, 70), wilson(48, 80))
    assert (gap.value, gap.low, gap.high) == pytest.approx((0.2, 0.0524, 0.3339), abs=1e-4)
