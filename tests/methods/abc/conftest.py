from functools import partial

import numpy as np
import pymc as pm
import pytest

import pymc_synlik as sl


@pytest.fixture
def rejection():
    return partial(sl.sample_abc, random_seed=1, progressbar=False)


@pytest.fixture
def sequential():
    return partial(sl.sample_abc_smc, random_seed=1, progressbar=False)


@pytest.fixture(params=["rejection", "sequential"])
def sampler(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def normal(with_moments):
    """N(θ, 1) on 100 points of mean 1 and this variance. At variance 1, θ ~ N(0.9996, 0.1²)."""
    return lambda variance=1, **options: sl.examples.normal.model(
        with_moments(1, variance), **options
    )


@pytest.fixture
def observe():
    """Add a term whose one number is its argument plus normal noise. Returns the arguments seen."""

    def add(mean, value, sd=1.0, name="y"):
        seen = []

        @sl.batched
        def simulate(rng, mean, size):
            seen.append(mean.copy())
            return mean.reshape(size) + sd * rng.standard_normal(size)

        sl.SyntheticLikelihood(name, simulate, mean, observed=np.atleast_1d(value).astype(float))
        return seen

    return add


@pytest.fixture
def agrees():
    """Assert a mean and sd within four Monte Carlo errors, and `slack` for the tolerance's blur."""

    def check(idata, name, mean, sd, slack=0.03):
        draws, ess = idata.posterior[name], float(idata.abc["kish_ess"])
        assert float(draws.mean()) == pytest.approx(mean, abs=sd * (4 / ess**0.5 + slack))
        assert float(draws.std()) == pytest.approx(sd, rel=4 / (2 * ess) ** 0.5 + slack)

    return check


@pytest.fixture
def model():
    with pm.Model() as model:
        yield model
