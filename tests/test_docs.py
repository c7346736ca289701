"""The code in the README and in the manual runs."""

import doctest
import re
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pymc as pm
import pytest

import pymc_synlik as sl

ROOT = Path(__file__).parents[1]
PAGES = {x.name: x.read_text() for x in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
SEEDED = (
    "diagnose",
    "minimum_distance",
    "predict",
    "propose",
    "sample_abc",
    "sample_abc_smc",
    "sample_emulated",
    "sandwich",
)


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a page's blocks, with the seeds that would clutter it, and returns its variables."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(pm, "sample", partial(pm.sample, random_seed=1, cores=1))
    for name in SEEDED:
        monkeypatch.setattr(sl, name, partial(getattr(sl, name), random_seed=1))

    def calibrate(*args, original=sl.calibrate, **options):
        with warnings.catch_warnings(action="ignore"):  # Of many fits, a few rightly warn.
            return original(*args, random_seed=1, **options)

    monkeypatch.setattr(sl, "calibrate", calibrate)

    def run(page):
        names = {"__name__": "__main__"}
        exec("\n".join(re.findall(r"```python\n(?!>>>)(.*?)```", PAGES[page], re.DOTALL)), names)
        return names

    return run


@pytest.mark.parametrize("page", [k for k in PAGES if k != "README.md" and "```python" in PAGES[k]])
def test_a_page_runs_with_no_warning_of_ours(run, page, recwarn):
    run(page)
    assert not doctest.testfile(str(ROOT / "docs" / page), module_relative=False).failed
    assert [str(x.message) for x in recwarn if x.filename == "<string>"] == []


def test_the_recipes_find_their_posteriors(run, assert_law):
    names = run("simulators.md")
    assert_law(
        names["from_seeds"].posterior["mean"], np.mean(names["legacy"](2, 25, 0)), 0.2, bias=0.15
    )
    assert_law(names["from_program"].posterior["mean"], 2, (1 / 12 / 25) ** 0.5, bias=0.15)
    assert sl.Simulations.load(names["from_program"]).failed.mean() == pytest.approx(
        0.022, abs=0.015
    )
    rate = names["from_ode"].posterior["rate"]
    assert abs(rate.mean() - 0.8) < 3 * rate.std() < 0.1


def test_the_readme_shows_its_real_verdict(run):
    verdict = str(sl.report(run("README.md")["idata"])).splitlines()[0]
    assert verdict.startswith("PROBLEM")
    assert verdict in PAGES["README.md"]


def test_the_api_page_names_everything_public():
    assert [name for name in sl.__all__ if f"pymc_synlik.{name}" not in PAGES["api.md"]] == []
