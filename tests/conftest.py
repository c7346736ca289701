import os
import subprocess
import sys
import textwrap

import arviz_stats
import matplotlib
import numpy as np
import pymc as pm
import pytest

import pymc_synlik as sl

matplotlib.use("Agg")


@pytest.fixture
def sample():
    """`pm.sample` in one process, seeded and quiet."""

    def run(draws=1000, **options):
        defaults = {"chains": 2, "cores": 1, "random_seed": 1, "progressbar": False}
        return pm.sample(draws, **defaults | {"compute_convergence_checks": False} | options)

    return run


@pytest.fixture
def with_moments():
    """Normal-looking data whose sample mean and variance are exactly as asked."""

    def make(mean, variance, n=100):
        z = np.random.default_rng(0).standard_normal(n)
        return mean + np.sqrt(variance) * (z - z.mean()) / z.std(ddof=1)

    return make


@pytest.fixture
def noisy():
    """A model whose summary is ``b(*θ)`` plus normal noise, under uniform priors."""

    def build(b, observed, limits, sd=0.1, **options):
        @sl.batched
        def simulate(rng, *args):
            *theta, size = args
            return np.stack(b(*theta), axis=-1) + sd * rng.standard_normal(size)

        with pm.Model() as model:
            theta = [pm.Uniform(f"t{i}", *pair) for i, pair in enumerate(limits)]
            sl.SyntheticLikelihood(
                "y", simulate, *theta, observed=np.array(observed, float), **options
            )
        return model

    return build


@pytest.fixture
def toy():
    """Add the term ``y``: the statistics f and 0, each plus N(0, sd²) noise, observed at (s, 0)."""

    def add(f, s, sd=0.1, **options):
        @sl.batched
        def simulate(rng, f, size):
            return np.column_stack([f, 0 * f]) + sd * rng.standard_normal(size)

        return sl.SyntheticLikelihood("y", simulate, f, observed=[float(s), 0.0], **options)

    return add


@pytest.fixture
def run_python(tmp_path):
    """Run a script in a process of its own, with its output redirected, and return that output."""

    def run(source, **environment):
        (script := tmp_path / "script.py").write_text(textwrap.dedent(source), "utf-8")
        done = subprocess.run(
            [sys.executable, script],
            capture_output=True,
            cwd=tmp_path,
            env=os.environ | environment,
            timeout=300,
        )
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode(environment.get("PYTHONIOENCODING", "utf-8"))

    return run


@pytest.fixture
def assert_law():
    """Check draws of shape (chain, draw) against a mean and an sd, within Monte Carlo error.

    `bias` is a further allowance, as a share of the sd, for a reference that is not exact.
    """

    def check(draws, mean, sd, least_ess=200, bias=0.0):
        draws = np.asarray(draws, float)
        ess = float(arviz_stats.ess(draws, chain_axis=0, draw_axis=1))
        ess_sd = float(arviz_stats.ess(draws, method="sd", chain_axis=0, draw_axis=1))
        assert ess >= least_ess
        assert abs(draws.mean() - mean) < (4 / np.sqrt(ess) + bias) * sd
        assert abs(draws.std() / sd - 1) < 4 / np.sqrt(2 * ess_sd) + bias

    return check
