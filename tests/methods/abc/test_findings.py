"""The samplers say how much of a posterior is the tolerance's doing."""

import numpy as np
import pymc as pm
import pytest

import pymc_synlik as sl

QUIET = {"random_seed": 1, "progressbar": False}


def problems(idata):
    findings = sl.report(sl.diagnose(idata, **QUIET)).findings
    return " ".join(x.text for x in findings if x.severity.name == "PROBLEM")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("draws", [500, 3000, 10_000])
def test_the_widening_is_the_sd_over_the_exact_one(rejection, model, toy, draws):
    toy(pm.Uniform("a", -4, 4), 1)
    idata = rejection(draws)
    widening = float(idata.posterior["a"].std()) / 0.1
    assert idata.abc["widening"].item() == pytest.approx(widening, rel=0.1)
    assert ("sets the width" in problems(idata)) == (widening > 1.3)


@pytest.mark.parametrize("f", [lambda a: a, lambda a: a**2], ids=["line", "square"])
def test_a_vague_prior(rejection, model, toy, f):
    toy(f(pm.Normal("a", 0, 1000)), 1)
    with pytest.warns(UserWarning, match="The tolerance, not the data, sets the width"):
        idata = rejection()
    assert "sets the width" in problems(idata)


@pytest.mark.parametrize("draws", [1000, 150])
def test_one_of_sixty_statistics_informs(sequential, model, observe, draws):
    noise = 0.1 * np.random.default_rng(0).standard_normal(60)
    observe(pm.Normal("a") * (np.arange(60) == 0), noise, sd=0.1)
    with pytest.warns(UserWarning, match="sets the width") as caught:
        idata = sequential(draws)
    assert "sample_abc_smc" not in str(caught[0].message)
    sd = float(idata.posterior["a"].std())
    assert idata.abc["widening"].item() == pytest.approx(sd / 0.1, rel=0.3)


def test_too_few_draws_are_not_passed(rejection, normal):
    with normal():
        report = sl.report(sl.diagnose(rejection(12, 20_000), **QUIET))
    assert "Not checked: how much of the width is tolerance" in str(report)


@sl.batched
def volatility(rng, level, persistence, size):
    h = rng.standard_normal(size)
    for t in range(1, size[1]):
        h[:, t] += level + persistence * h[:, t - 1]
    return np.exp(h / 2) * rng.standard_normal(size)


@pytest.mark.parametrize("level", [0, -0.7])
def test_raw_values_whose_noise_moves_are_refused(sequential, model, level):
    data = volatility(np.random.default_rng(0), level, np.array([0.1]), (1, 100))[0]
    sl.SyntheticLikelihood("y", volatility, level, pm.Uniform("persistence", 0, 1), observed=data)
    with pytest.raises(ValueError, match=r"noise moves with persistence.*a summary") as error:
        sequential()
    assert "posterior" in error.value.partial


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("spread", [1, 2])
def test_raw_values_with_steady_noise_are_not(sampler, model, observe, spread):
    data = np.random.default_rng(0).normal(1, spread, 30)
    observe(pm.Normal("a", 0, 3) * np.ones(30), data)
    assert float(sampler(500, 30_000).posterior["a"].mean()) == pytest.approx(data.mean(), abs=0.15)


def test_a_negative_distance_is_an_error(sampler, normal):
    with pytest.raises(ValueError, match="Expected a number of at least 0"):
        sampler(50, 2000, lambda gap: -abs(gap).sum(), model=normal())


@pytest.mark.parametrize("adjust", [None, "linear"])
def test_a_curved_ridge_is_judged_across_its_width(rejection, model, toy, adjust):
    toy(pm.Uniform("a", 0, 5) * pm.Uniform("b", 0, 5), 2, sd=0.02)
    with pytest.warns(UserWarning, match="sd of a combination of the parameters"):
        draws = rejection(adjust=adjust).posterior
    assert (draws["a"] * draws["b"]).std() > 1.25 * 0.02
