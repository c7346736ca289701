"""The problems of `awkward.py`, each with its exact answers. Only `model` uses the package.

A problem has at most three parameters, so its posterior comes from quadrature. Problems are only
ever added: none is changed or dropped to suit a method.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import stats
from scipy.special import expit

import pymc_synlik as sl

NODES = {1: 20_000, 2: 600, 3: 70}  # For each parameter, by the number of parameters.


@dataclass(frozen=True)
class Prior:
    """One parameter's prior in PyMC and in SciPy, and the `window` that holds its posterior."""

    declare: Callable
    law: object
    window: tuple

    def nodes(self, n):
        """Quadrature nodes, dense in the window and in the prior's bulk, and their prior masses."""
        if hasattr(self.law, "pmf"):
            x = np.arange(self.window[0], self.window[1] + 1)
            return x.astype(float), self.law.pmf(x)
        bulk = self.law.ppf(np.linspace(1e-9, 1 - 1e-9, n // 4))
        edges = np.union1d(np.linspace(*self.window, n), bulk)
        from_below, from_above = np.diff(self.law.cdf(edges)), -np.diff(self.law.sf(edges))
        masses = np.where(edges[1:] < self.law.median(), from_below, from_above)
        return (edges[1:] + edges[:-1]) / 2, masses


def normal(mean, sd, window):
    return Prior(lambda name: pm.Normal(name, mean, sd), stats.norm(mean, sd), window)


def half_normal(sd, high):
    return Prior(lambda name: pm.HalfNormal(name, sd), stats.halfnorm(0, sd), (0, high))


def uniform(low, high, window=None):
    law = stats.uniform(low, high - low)
    return Prior(lambda name: pm.Uniform(name, low, high), law, window or (low, high))


def gamma(shape, rate, high):
    return Prior(
        lambda name: pm.Gamma(name, shape, rate), stats.gamma(shape, 0, 1 / rate), (0, high)
    )


def categorical(chances):
    law = stats.rv_discrete(values=(range(len(chances)), chances))
    return Prior(lambda name: pm.Categorical(name, chances), law, (0, len(chances) - 1))


def poisson(mean, high):
    return Prior(lambda name: pm.Poisson(name, mean), stats.poisson(mean), (0, high))


@dataclass(frozen=True)
class Law:
    """Statistics that are uncorrelated given θ. Each function takes arrays of parameters.

    Attributes
    ----------
    draw : callable
        ``draw(rng, *θ)`` gives one data set for each row of θ.
    moments : callable
        The statistics' means and sds.
    log_density : callable, optional
        ``log_density(s, *θ)`` for each statistic, if they are not normal.
    """

    draw: Callable
    moments: Callable
    log_density: Callable | None = None
    summary: Callable | None = None


def columns(values):
    return np.stack(np.broadcast_arrays(*values), axis=-1).astype(float)


def gaussian(mean, sd=lambda *theta: 0.1):
    """The statistics ``mean(*θ)``, plus normal noise."""

    def moments(*theta):
        centre = columns(mean(*theta))
        return centre, np.broadcast_to(np.reshape(sd(*theta), (-1, 1)), centre.shape)

    return Law(lambda rng, *theta: rng.normal(*moments(*theta)), moments)


def toy(f, sd=0.1):
    """Two statistics, f(θ) and 0, each plus normal noise."""
    return gaussian(lambda *theta: [f(*theta), 0], lambda *theta: sd)


def counts(n):
    """n Poisson counts of mean a, with no summary."""
    return Law(
        lambda rng, a: rng.poisson(a[:, None], (len(a), n)),
        lambda a: (columns([a] * n), columns([np.sqrt(a)] * n)),
        lambda s, a: stats.poisson.logpmf(s, a[:, None]),
    )


def sample(n):
    """n points of N(a, b²), summarised by their mean and variance. By default b is 1."""

    def laws(a, b=1):
        b = b + 0 * a
        return stats.norm(a, b / np.sqrt(n)), stats.chi2(n - 1, 0, b**2 / (n - 1))

    return Law(
        lambda rng, a, b=1: rng.normal(a[:, None], (b + 0 * a)[:, None], (len(a), n)),
        lambda a, b=1: (
            columns([a, b**2]),
            columns([b / np.sqrt(n) + 0 * a, b**2 * np.sqrt(2 / (n - 1))]),
        ),
        lambda s, *theta: columns([law.logpdf(x) for law, x in zip(laws(*theta), s, strict=True)]),
        sl.batched(lambda y: {"mean": y.mean(axis=1), "variance": y.var(axis=1, ddof=1)}),
    )


def student(df, n):
    """n statistics, each a plus 0.1 times Student's t."""
    return Law(
        lambda rng, a: a[:, None] + 0.1 * rng.standard_t(df, (len(a), n)),
        lambda a: (columns([a] * n), np.full((len(a), n), 0.1 * np.sqrt(df / (df - 2)))),
        lambda s, a: stats.t.logpdf(s, df, a[:, None], 0.1),
    )


def shifted_exponential(n):
    """n statistics, each a plus a standard exponential, so that each has a short side."""
    return Law(
        lambda rng, a: a[:, None] + rng.exponential(size=(len(a), n)),
        lambda a: (columns([a + 1] * n), np.ones((len(a), n))),
        lambda s, a: stats.expon.logpdf(s, a[:, None]),
    )


@dataclass(frozen=True)
class Problem:
    """A model with parameters a, b and c, and the way to draw data for it.

    Attributes
    ----------
    standing : {"correct", "prior conflict", "wrong"}
    spoil : callable
        Turns a data set from the model into the observed one.
    views : callable
        The functions of θ whose means and sds are judged.
    also : (callable, callable), optional
        Declares a potential or an ordinary likelihood, and gives its log.
    from_nodes : callable
        θ from the quadrature's nodes, for a prior that links parameters.
    """

    priors: list
    law: Law
    truth: tuple
    standing: str = "correct"
    spoil: Callable = lambda y: y
    views: Callable = lambda *theta: theta
    also: tuple | None = None
    from_nodes: Callable = lambda *nodes: nodes

    @property
    def names(self):
        return "abc"[: len(self.priors)]

    def data(self, rng):
        return self.spoil(self.law.draw(rng, *np.array(self.truth, float)[:, None])[0])

    def model(self, data):
        draw = self.law.draw
        simulate = sl.batched(lambda rng, *args: draw(rng, *args[:-1]))
        with pm.Model() as model:
            theta = [x.declare(name) for x, name in zip(self.priors, self.names, strict=True)]
            if self.also:
                self.also[0](*theta)
            sl.SyntheticLikelihood("y", simulate, *theta, summary=self.law.summary, observed=data)
        return model

    def summary(self, data):
        if self.law.summary is None:
            return data
        return np.ravel(list(self.law.summary(data[None]).values()))

    def quadrature(self):
        """Points θ that the model allows, and the log of their mass before the simulator's data."""
        nodes, masses = zip(*(x.nodes(NODES[len(self.priors)]) for x in self.priors), strict=True)
        theta = self.from_nodes(*(x.ravel() for x in np.meshgrid(*nodes, indexing="ij")))
        log_mass = np.log(reduce(np.multiply.outer, masses).ravel())
        if self.also:
            log_mass = log_mass + self.also[1](*theta)
        allowed = log_mass > -np.inf
        return [x[allowed] for x in theta], log_mass[allowed]

    def posterior(self, data, synthetic):
        """The mean, sd and kurtosis of each view, under the ideal synthetic or the true law."""
        (theta, log_mass), s = self.quadrature(), self.summary(data)
        if synthetic or self.law.log_density is None:
            logs = stats.norm.logpdf(s, *self.law.moments(*theta))
        else:
            logs = self.law.log_density(s, *theta)
        logs = np.nan_to_num(log_mass + logs.sum(axis=1), nan=-np.inf)
        weights, values = np.exp(logs - logs.max()), columns(self.views(*theta))
        weights, values = weights[weights > 0], values[weights > 0]
        mean = np.average(values, 0, weights)
        sd = np.sqrt(np.average((values - mean) ** 2, 0, weights))
        return mean, sd, np.average(((values - mean) / sd) ** 4, 0, weights)


def identity(a):
    return a


def with_size(a):
    return a, abs(a)


def with_sum(a, b):
    return a, b, a + b


ANGLE = Prior(lambda name: pm.VonMises(name, 0, 0.2), stats.vonmises_line(0.2), (-np.pi, np.pi))
COIN = Prior(lambda name: pm.Bernoulli(name, 0.5), stats.bernoulli(0.5), (0, 1))
CAUCHY = Prior(lambda name: pm.Cauchy(name, 0, 1), stats.cauchy(), (3, 7))
LOGNORMAL = Prior(lambda name: pm.LogNormal(name, 0, 3), stats.lognorm(3), (0, 1))
SCALED_BY_A = Prior(
    lambda name: pm.Normal(name, 0, pm.modelcontext(None)["a"]), stats.norm(), (-5, 5)
)
STANDARD = normal(0, 1, (-5, 5))
ORDERED = (
    lambda a, b: pm.Potential("ordered", pt.switch(a < b, 0, -np.inf)),
    lambda a, b: np.where(a < b, 0, -np.inf),
)
MEASURED = (
    lambda a: pm.Normal("measured", a, 0.05, observed=0.45),
    lambda a: stats.norm.logpdf(0.45, a, 0.05),
)

PROBLEMS = {
    # Boundaries
    "a scale near 0": Problem([half_normal(1, 1)], toy(identity), (0.03,)),
    "near a uniform's end": Problem([uniform(0, 1)], toy(identity), (0.97,)),
    "an ordered pair": Problem(
        [STANDARD, STANDARD],
        gaussian(lambda a, b: [a, b, 0]),
        (0.3, 0.35),
        views=lambda a, b: (a, b, b - a),
        also=ORDERED,
    ),
    "a fold": Problem([STANDARD], toy(np.square), (0.1,)),
    "an angle near π": Problem(
        [ANGLE],
        gaussian(lambda a: [np.cos(a), np.sin(a)]),
        (3.1,),
        views=lambda a: (a % (2 * np.pi),),
    ),
    # Ridges and plateaus
    "a straight ridge": Problem([STANDARD, STANDARD], toy(np.add), (0.4, 0.6), views=with_sum),
    "a curved ridge": Problem(
        [uniform(0.2, 3), uniform(0.2, 3)],
        toy(np.multiply),
        (1, 1.2),
        views=lambda a, b: (a, b, a * b),
    ),
    "an idle parameter": Problem([STANDARD, half_normal(1, 5)], toy(lambda a, b: a), (0.5, 1)),
    "a plateau": Problem([STANDARD], toy(lambda a: np.maximum(a, 0)), (-0.5,)),
    "saturation": Problem([normal(0, 10, (-5, 40))], toy(expit, 0.02), (2.9,)),
    "a staircase": Problem([normal(0, 2, (-1, 3))], toy(np.floor), (1.5,)),
    # Funnels and hierarchies
    "a funnel": Problem(
        [half_normal(1, 5), SCALED_BY_A],
        toy(lambda a, b: b),
        (0.3, 0.1),
        from_nodes=lambda a, z: (a, a * z),
    ),
    "a non-centred funnel": Problem(
        [half_normal(1, 5), STANDARD],
        toy(np.multiply),
        (0.3, 0.3),
        views=lambda a, b: (a, b, a * b),
    ),
    "an ordinary likelihood": Problem([STANDARD], toy(identity), (0.5,), also=MEASURED),
    "three correlated": Problem(
        [normal(0, 1, (-1.5, 2))] * 3,
        gaussian(lambda a, b, c: [a + b, b + c, a + b + c, 0]),
        (0.2, 0.4, 0.1),
    ),
    # Modes
    "two equal modes": Problem([STANDARD], toy(np.square), (1,), views=with_size),
    "two unequal modes": Problem([normal(1, 2, (-3, 3))], toy(np.square), (2,), views=with_size),
    "four modes": Problem(
        [uniform(-2, 2), uniform(-2, 2)],
        gaussian(lambda a, b: [a**2, b**2, 0]),
        (1, 1),
        views=lambda a, b: (a, b, abs(a), abs(b)),
    ),
    # Discrete parameters
    "a switch": Problem(
        [COIN, normal(0, 3, (-2, 4))],
        toy(lambda a, b: b + 4 * a),
        (1, -1),
        views=lambda a, b: (a, b, b + 4 * a),
    ),
    "a category": Problem(
        [categorical([0.2, 0.5, 0.3]), normal(0, 3, (-6, 4))],
        toy(lambda a, b: b + 4 * a),
        (1, -1),
        views=lambda a, b: (a, b, b + 4 * a),
    ),
    "a whole number": Problem([poisson(20, 80)], toy(identity, 1.5), (23,)),
    # Vague priors and extreme units
    "a vague normal": Problem([normal(0, 1000, (0, 2))], toy(identity), (1,)),
    "a vague gamma": Problem([gamma(0.01, 0.01, 4)], toy(identity), (2,)),
    "a Cauchy prior": Problem([CAUCHY], toy(identity), (5,)),
    "a vague lognormal": Problem([LOGNORMAL], toy(np.log), (0.05,)),
    "tiny units": Problem([uniform(4e-13, 3e-5, (4e-13, 6e-12))], toy(identity, 3e-13), (3e-12,)),
    "huge units": Problem([normal(0, 1e12, (0, 2e12))], toy(identity, 1e11), (1e12,)),
    # Statistics that are not normal
    "heavy tails": Problem([STANDARD], student(5, 3), (0.5,)),
    "a short side": Problem([normal(0, 2, (-6, 6))], shifted_exponential(3), (0.5,)),
    "one count": Problem([gamma(2, 0.2, 60)], counts(1), (9,)),
    "sparse counts": Problem([gamma(3, 6, 4)], counts(6), (0.4,)),
    "a small sample": Problem([normal(0, 2, (-2, 4)), uniform(0.2, 3)], sample(20), (1, 1)),
    # Many statistics, and noise that moves
    "one of 40 informs": Problem([STANDARD], gaussian(lambda a: [a, *[0] * 39]), (0.5,)),
    "a scale, no summary": Problem(
        [uniform(0.1, 3)], gaussian(lambda a: [0 * a] * 30, identity), (1.5,)
    ),
    "noise grows with the mean": Problem(
        [uniform(0.1, 10)], gaussian(lambda a: [a] * 3, lambda a: 0.3 * a), (3,)
    ),
    # A prior that the data contradict
    "beyond a normal prior": Problem(
        [normal(0, 1, (3, 6))], toy(identity), (4.5,), "prior conflict"
    ),
    "beyond a Poisson prior": Problem([poisson(20, 90)], toy(identity, 1), (50,), "prior conflict"),
    # Wrong models
    "a wrong variance": Problem(
        [normal(0, 5, (0, 4))], sample(100), (1,), "wrong", lambda y: 1.7 * y
    ),
    "a negative square": Problem([STANDARD], toy(np.square), (0,), "wrong", lambda y: y - [0.8, 0]),
    "two that disagree": Problem(
        [STANDARD], gaussian(lambda a: [a, a]), (0,), "wrong", lambda y: y + np.array([0.6, -0.6])
    ),
    "between whole numbers": Problem(
        [poisson(20, 80)], toy(identity, 0.05), (20,), "wrong", lambda y: y + np.array([0.5, 0])
    ),
    "below every simulation": Problem(
        [STANDARD],
        Law(
            lambda rng, a: columns([rng.normal(a, 0.1), rng.lognormal(0, 1.5, len(a)) + 1]),
            lambda a: (columns([a, 1 + np.exp(1.125)]), columns([0.1 + 0 * a, 8.974])),
        ),
        (0.5,),
        "wrong",
        lambda y: y * [1, 0],
    ),
}
