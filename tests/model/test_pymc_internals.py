"""What is assumed of the private parts of PyMC. If one fails, mend `model/pymc_internals.py`."""

import pymc as pm
import pytest
from pymc.model.transform import conditioning
from pymc.sampling.mcmc import assign_step_methods
from pymc.step_methods.compound import BlockedStep

import pymc_synlik as sl
from pymc_synlik.model import pymc_internals as internals


def test_a_competence_is_asked_from_a_frame_that_holds_the_model():
    seen = []

    class Asking(pm.Slice):
        @staticmethod
        def competence(var, has_grad):
            seen.append(internals.model_being_sampled())
            return 1

    with pm.Model() as model:
        pm.Normal("x")
    assign_step_methods(model, methods=[Asking])
    assert seen == [model], "assign_step_methods no longer has a local named model"


def test_observe_builds_its_model_through_the_name_that_we_wrap(monkeypatch):
    monkeypatch.setattr(conditioning, "model_from_fgraph", conditioning.model_from_fgraph)
    internals.rewrite_after_observe((seen := []).append)
    with pm.Model() as model:
        pm.Normal("x")
    pm.observe(model, {"x": 1.0})
    assert len(seen) == 1, "pm.observe no longer calls conditioning.model_from_fgraph"


def test_the_usual_transform_is_known():
    assert internals.usual_transform_name(pm.HalfNormal.dist()) == "log"
    assert internals.usual_transform_name(pm.Normal.dist()) is None


def test_a_log_density_and_a_support_point_can_be_registered():
    with pm.Model():
        y = sl.IdealSyntheticLikelihood("y", [0.0], [[1.0]], observed=[2.0])
    assert pm.logp(y, [0.0]).eval(mode="FAST_COMPILE") == pytest.approx(-0.9189385)
    assert pm.distributions.distribution.support_point(y).eval(mode="FAST_COMPILE") == [2]


def test_a_term_is_printed_by_its_name():
    y = sl.examples.normal.model()["y"]
    assert y.str_repr() == "y ~ SyntheticLikelihood(theta)"
    assert r"\operatorname{SyntheticLikelihood}" in y._repr_latex_()


@pytest.mark.parametrize(
    "name", ["_state_class", "_progressbar_config", "_make_progressbar_update_functions"]
)
def test_the_step_overrides_hooks_that_exist(name):
    assert name in vars(internals.StepThatCounts)
    assert hasattr(BlockedStep, name), f"BlockedStep no longer has {name}"


def test_a_model_with_starting_values_can_be_copied_without_them():
    with pm.Model() as model:
        x = pm.Normal("x", initval=3)
    assert internals.without_starting_values(model).copy().initial_point() == {"x": 0}
    assert model.rvs_to_initial_values[x] == 3


def test_set_data_goes_through_the_method_that_we_wrap(monkeypatch):
    monkeypatch.setattr(internals.BaseModel, "set_data", internals.BaseModel.set_data)
    internals.convert_gaps_in_set_data(lambda model, name, values: values.filled(-1))
    with pm.Model():
        x = pm.Data("x", [0.0, 0.0])
        pm.set_data({"x": [1.0, float("nan")]})
    assert x.get_value().tolist() == [1, -1]
