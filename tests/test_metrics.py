"""The measures and protocols, against SciPy, scikit-learn, plain loops and cases worked by hand."""

import math

import numpy as np
import pytest
import torch
from scipy import integrate, stats
from sklearn.metrics import roc_auc_score, roc_curve

from salvit360_nb.evaluation.protocols import PROTOCOLS
from salvit360_nb.metrics import auc_borji, auc_judd, cc, kld, nss, sim

FLAT = torch.ones(1)
AREA = np.cos((np.arange(20)[:, None] + 0.5 - 10) * np.pi / 20) * np.ones(40)


@pytest.fixture(params=range(3))
def case(request):
    """A prediction, a truth that resembles it, and fixation counts with repeats."""
    rng = np.random.default_rng(request.param)
    p = rng.random((20, 40)) ** 4 + 1e-6  # SciPy has no ε, so keep clear of where ours matters
    g = (p + 0.5 * rng.random((20, 40))) ** 3 * (rng.random((20, 40)) > 0.3)
    counts = rng.multinomial(80, (g / g.sum()).ravel()).reshape(20, 40)
    assert counts.max() > 1
    return [x.astype(np.float32) for x in (p, g, counts)]


def scores(protocol, case):
    return {k: v.item() for k, v in PROTOCOLS[protocol].score(*map(torch.tensor, case)).items()}


def unit(x):
    return (x - x.min()) / (x.max() - x.min())


def overlap(a, b):
    return np.minimum(a / a.sum(), b / b.sum()).sum()


def weighted_cc(a, b, weights):
    cov = np.cov(a.ravel(), b.ravel(), aweights=weights.ravel())
    return cov[0, 1] / np.sqrt(cov[0, 0] * cov[1, 1])


def judd_loop(p, fixated, first):
    values, x, y = np.sort(p[fixated])[::-1], [0], [0]
    for k, value in enumerate(values, first):
        x.append(((p >= value).sum() - k) / (p.size - len(values)))
        y.append(k / len(values))
    return integrate.trapezoid([*y, 1], [*x, 1])


def borji_by_sampling(p, fixated, weights=None, rounds=2000):
    rng, p = np.random.default_rng(0), unit(p)
    chances = None if weights is None else (weights / weights.sum()).ravel()
    hits = np.repeat(p.ravel(), fixated.ravel().astype(int))
    levels, areas = np.arange(101, -1, -1)[:, None] / 100, []
    for drawn in rng.choice(p.ravel(), (rounds, len(hits)), p=chances):
        areas.append(integrate.trapezoid((hits >= levels).mean(1), (drawn >= levels).mean(1)))
    return np.mean(areas)


def test_the_sphere_protocol(case):
    p, g, counts = case
    mean = np.average(p, weights=AREA)
    z = (p - mean) / np.sqrt(np.average((p - mean) ** 2, weights=AREA))
    alarms, hits, levels = roc_curve(
        counts.ravel() > 0,
        p.ravel(),
        sample_weight=np.where(counts > 0, counts, AREA).ravel(),
        drop_intermediate=False,
    )
    at = np.isin(levels, p[counts > 0])
    ours = scores("sphere", case)
    assert ours.pop("auc_borji") == pytest.approx(borji_by_sampling(p, counts, AREA), abs=2e-3)
    assert ours == pytest.approx(
        {
            "cc": weighted_cc(p, g, AREA),
            "kld": stats.entropy((g * AREA).ravel(), (p * AREA).ravel()),
            "sim": overlap(p * AREA, g * AREA),
            "nss": np.average(z, weights=counts),
            "auc_judd": integrate.trapezoid([0, *hits[at], 1], [0, *alarms[at], 1]),
        },
        abs=1e-4,
    )


def test_the_salvit360_protocol(case):
    p, g, counts = case
    g8 = np.round(unit(g) * 255)
    p_hat, g_hat = p / p.sum(), g8 / g8.sum()
    ours = scores("salvit360", case)
    assert ours.pop("auc_borji") == pytest.approx(borji_by_sampling(p, counts > 0), abs=2e-3)
    assert ours == pytest.approx(
        {
            "cc": stats.pearsonr(p.ravel(), g8.ravel()).statistic,
            "kld": (p_hat * np.log((p_hat + 2.22e-16) / (g_hat + 2.22e-16))).sum(),
            "sim": overlap(unit(p), g8),
            "nss": stats.zscore(p, axis=None)[counts > 0].mean(),
            "auc_judd": judd_loop(p, counts > 0, first=1),
        },
        abs=1e-4,
    )


def test_the_salient360_protocol(case):
    p, g, counts = case
    w = np.sin(np.pi * np.arange(20) / 19).round(12)[:, None] * np.ones(40)
    expected = {
        "cc": weighted_cc(p, g, w),
        "kld": stats.entropy((g * w).ravel(), (p * w).ravel()),
        "sim": overlap(unit(p * w), unit(g * w)),
        "nss": stats.zscore(p, axis=None)[counts > 0].mean(),
        "auc_judd": judd_loop(p, counts > 0, first=1),
    }
    ours = scores("salient360", case)
    assert {name: ours[name] for name in expected} == pytest.approx(expected, abs=1e-4)


def test_the_paver_protocol(case):
    p, g, _ = case
    fixated, p = g > g.mean() + 2 * g.std(), unit(p)
    ours = scores("paver", case)
    assert ours["cc"] == pytest.approx(stats.pearsonr(p.ravel(), g.ravel()).statistic, abs=1e-4)
    assert ours["sim"] == pytest.approx(overlap(p, unit(g)), abs=1e-4)
    assert ours["auc_judd"] == pytest.approx(judd_loop(p, fixated, first=0), abs=1e-4)
    raised = np.where(p > p.mean() + 2 * p.std(), 1, p)
    assert ours["auc_borji"] == pytest.approx(borji_by_sampling(raised, fixated), abs=2e-3)


def test_auc_judd_with_ties_is_scikit_learns_when_every_level_is_fixated():
    rng = np.random.default_rng(0)
    p = rng.integers(0, 5, (20, 40))
    fixated = rng.random((20, 40)) < (p + 1) / 20
    ours = auc_judd(torch.tensor(p).float(), torch.tensor(fixated).float(), FLAT)
    assert ours.item() == pytest.approx(roc_auc_score(fixated.ravel(), p.ravel()))


def test_a_case_worked_by_hand():
    p, g = torch.tensor([[4.0, 3, 2, 1]]), torch.tensor([[1.0, 0, 1, 0]])
    assert cc(p, g).item() == pytest.approx(1 / math.sqrt(5))
    assert sim(p, g).item() == pytest.approx(0.4 + 0.2)
    assert kld(p, g).item() == pytest.approx(0.5 * math.log(0.5 / 0.4) + 0.5 * math.log(0.5 / 0.2))
    assert nss(p, g).item() == pytest.approx(0.5 / math.sqrt(1.25))
    assert auc_judd(p, g).item() == pytest.approx(0.875)  # through (0, ½) and (½, 1)
    assert auc_borji(p, g).item() == pytest.approx(0.625)  # the fixations outrank ⅞ and ⅜


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("level", [0, 0.3])
def test_a_constant_prediction_scores_chance(case, protocol, level):
    ours = scores(protocol, [np.full((20, 40), level, np.float32), *case[1:]])
    assert [ours[k] for k in ("cc", "nss", "auc_judd", "auc_borji")] == [0, 0, 0.5, 0.5]
    assert math.isfinite(ours["kld"] + ours["sim"])


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_batches_equal_single_frames_and_no_fixations_give_nan(case, protocol):
    empty = [case[0], np.ones((20, 40), np.float32), 0 * case[2]]
    batch = [torch.tensor(np.stack(pair)) for pair in zip(case, empty, strict=True)]
    together = PROTOCOLS[protocol].score(*batch)
    assert {k: v[0].item() for k, v in together.items()} == pytest.approx(
        scores(protocol, case), abs=1e-5
    )
    assert [k for k, v in together.items() if v[1].isnan()] == ["nss", "auc_judd", "auc_borji"]
