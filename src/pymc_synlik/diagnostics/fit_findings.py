"""Verdicts on the model: whether it can match the data, and what is estimated if not."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from pymc_synlik.diagnostics.residual_test import LEVEL
from pymc_synlik.results.finding import Finding, Severity, not_checked
from pymc_synlik.results.groups import Method, method_of, settings_of
from pymc_synlik.results.wording import (
    at_distance,
    distances_of,
    elements,
    listed,
    number,
    point,
    probability,
    quoted,
    roughly,
    where,
)
from pymc_synlik.search.identification import Identification

_PRIOR_TAIL = 0.01
# In sds. The mean of a law with one mode is within √3 sds of that mode, even on a boundary.
_FAR = 2.0
_CLEAR = 0.01  # A p-value below this is a problem, and above it a warning.


def is_rejected(idata: xr.DataTree) -> bool:
    return bool(idata["misspecification"]["p_value"] < LEVEL)


def is_out_of_reach(idata: xr.DataTree) -> bool:
    """Whether the model is clearly rejected, with no robust term to allow for that."""
    is_robust = settings_of(idata["diagnosis"])["robust"]
    return bool(idata["misspecification"]["p_value"] < _CLEAR) and not is_robust


def has_learnt_law(idata: xr.DataTree) -> bool:
    """Whether the result is from an emulator that was free to leave the normal law, and did."""
    settings = settings_of(idata["emulator"]) if "emulator" in idata else {}
    return set(settings.get("laws", ())) == {"FLEXIBLE"} and not settings["is_normal"]


def posterior_sd(idata: xr.DataTree) -> dict[str, float]:
    return idata["diagnosis"]["sd"].to_series().to_dict()


def mismatch(idata: xr.DataTree) -> Iterator[Finding]:
    test, settings = idata["misspecification"], settings_of(idata["diagnosis"])
    p = f"p = {probability(test['p_value'])}, from {int(test['n_replicates']):,} replicates"
    if np.isnan(test["p_value"]):
        yield not_checked(
            "whether the model can match the data, since no statistic varies at the best fit",
            "Add a statistic that does.",
        )
        return
    if not is_rejected(idata):
        if test["degrees_of_freedom"] > 0:
            yield Finding(Severity.OK, f"The model can match the observed summary ({p}).")
        else:
            yield Finding(
                Severity.NOTE,
                "With no more statistics than parameters, almost any data can be matched, so the "
                "test of the model has little power.",
                "Add statistics that the parameters were not chosen to match.",
            )
        return
    flagged = where(test["flagged"])
    text = f"The model cannot match the data ({p}). "
    if not flagged:
        text += "No single statistic stands out; together they are too far away."
    for name in flagged[:4]:
        row = test.to_dataset().sel(statistic=name)
        text += (
            f"'{name}' is {number(row['observed'])} where the model gives {number(row['fitted'])} "
            f"(z = {roughly(row['z_score'])}, tail probability "
            f"{probability(row['tail_probability'])})"
            + (
                ", which does not go with the other statistics. "
                if abs(row["z_score"]) < 2
                else ". "
            )
        )
    if len(flagged) > 4:
        text += f"It cannot match {quoted(flagged[4:])} either. "
    if rivals := where(test["rival"]):
        text += f"The fault could as well lie with {quoted(rivals, 'or')}. "
    elif flagged and len(flagged) < test.sizes["statistic"] and test["rest_p_value"] >= LEVEL:
        text += "The rest can be matched."
    if settings["robust"]:
        yield Finding(
            Severity.WARNING,
            f"{text.strip()} The robust term allows for that.",
            "To match it too, extend the model.",
        )
        return
    if test["p_value"] >= _CLEAR:
        yield Finding(
            Severity.WARNING,
            f"{text.strip()} The evidence is weak: 1 in 20 data sets rejects a correct model.",
            "See whether the answer survives without the statistics in doubt, or a robust fit.",
        )
        return
    yield Finding(Severity.PROBLEM, text.strip(), _repair(idata))


def _repair(idata: xr.DataTree) -> str:
    repair = "pass robust='variance' to the term"
    if method_of(idata) == Method.ABC:
        has_robust_form = "summaries" in idata["abc"]
        is_robust = settings_of(idata["abc"])["adjust"] == "robust"
        repair = (
            "pass adjust='robust'" if has_robust_form and not is_robust else "drop those statistics"
        )
    elif method_of(idata) == Method.MINIMUM_DISTANCE:
        repair = "drop those statistics, or use pm.sample with robust='variance' on the term,"
    return f"Extend the model, or {repair} to fit what it can match."


def pseudo_true(idata: xr.DataTree) -> Iterator[Finding]:
    sd, text = posterior_sd(idata), ""
    if is_rejected(idata) and "euclidean" in distances_of(idata["pseudo_true"]):
        row = idata["misspecification"].to_dataset().sel(distance="euclidean")
        star = at_distance(idata["pseudo_true"], "euclidean")
        text = (
            f"What is estimated is a pseudo-true value. In Euclidean distance the model comes "
            f"closest at {point({k: star[k] for k in sd}, sd)}, where ε* = "
            f"{number(row['epsilon_star'], float(row['epsilon_error']))} remains. "
        )
    if (aim := _aim(idata)) is None:
        unchecked = not_checked(
            "whether this result centres on θ*, which is unknown for its distance"
        )
        yield Finding(Severity.NOTE, text + unchecked.text)
        return
    name, target, label = aim
    mean = idata["diagnosis"]["mean"].to_series()
    gap = max(abs(mean[k] - target[k]) / max(sd[k], 1e-300) for k in sd)
    if has_learnt_law(idata):
        text += (
            "This result aims at the θ* that makes the data likeliest under the summaries' own "
            "law, which is not normal. With density='normal' it would aim at "
            f"{name}, {point({k: target[k] for k in sd}, sd)}, which is {gap:.1f} sds away."
        )
        yield Finding(Severity.NOTE, text)
        return
    text += f"This result should centre on {name}, {point({k: target[k] for k in sd}, sd)}"
    if "modes" in idata:
        yield Finding(Severity.NOTE, f"{text}. That is one of several modes, so it is no check.")
    elif (doubt := _why_no_check(idata, label, gap)) is not None:
        yield Finding(Severity.NOTE, f"{text}. Whether it does could not be judged: {doubt}.")
    elif gap > _FAR:
        step = "A strong prior or another likelihood explains that; otherwise distrust the draws."
        if "posterior" not in idata:
            step = "One of the two searches has missed the minimum. Narrow the bounds."
        yield Finding(Severity.WARNING, f"{text}. It is {roughly(gap)} sds away.", step)
    else:
        severity = Severity.NOTE if is_rejected(idata) else Severity.OK
        yield Finding(severity, f"{text}. It is {gap:.1f} sds away.")


def _aim(idata: xr.DataTree) -> tuple[str, dict, str] | None:
    """What this result should centre on: in words, by parameter, and the distance behind it."""
    settings = settings_of(idata["diagnosis"])
    if "abc_adjustment" in idata and (abc := settings_of(idata["abc"]))["adjust"] != "robust":
        moved = idata["abc_adjustment"]["adjusted_pseudo_true"].sel(scale=abc["adjust_scale"])
        return "the adjusted value θ̃*", moved.to_series().to_dict(), "abc"
    if settings["robust"]:
        return "the fit to the statistics that can be matched", elements(idata["matched_fit"]), ""
    is_abc = method_of(idata) == Method.ABC
    label = "abc" if is_abc else settings["distance"]
    if label not in distances_of(idata["pseudo_true"]):
        return None
    used = f"{settings['distance']} (ABC's)" if is_abc else settings["distance"]
    return f"θ* under the {used} distance", at_distance(idata["pseudo_true"], label), label


def _why_no_check(idata: xr.DataTree, label: str, gap: float) -> str | None:
    """Why a result that lies `gap` of its sds from θ* can be neither passed nor failed."""
    sd = posterior_sd(idata)
    if not np.isfinite(list(sd.values())).all():
        return "a standard error is not finite"
    if label not in distances_of(idata["pseudo_true"]) or gap <= _FAR:
        return None
    if (
        not idata["misspecification"]["unique"].sel(distance=label)
        or "uninformed" in idata["summary_quality"]
    ):
        return "θ* is not unique"
    errors = at_distance(idata["pseudo_true_error"], label)
    if not all(3 * errors[k] <= (gap - _FAR) * sd[k] for k in sd):
        return "the Monte Carlo error of θ* is too large"
    return None


def modes(idata: xr.DataTree) -> Iterator[Finding]:
    if "modes" not in idata:
        return
    found = list(elements(idata["modes"], leading=1).items())[:4]
    places = [", ".join(f"{k} = {x[i]:.2g}" for k, x in found) for i in range(len(found[0][1]))]
    text = (
        f"The synthetic-likelihood posterior has {('two', 'three', 'four')[len(places) - 2]} "
        f"modes, near {listed(places)}."
    )
    if "mode_shares" in idata and "posterior" in idata and not has_learnt_law(idata):
        expected, drawn = (idata["mode_shares"][name].values for name in ("expected", "drawn"))
        if len(lost := np.flatnonzero((expected > 0.1) & (drawn < expected / 5))):
            yield Finding(
                Severity.PROBLEM,
                f"{text} The one near {places[lost[0]]} holds about {expected[lost[0]]:.0%} of it, "
                f"but {drawn[lost[0]]:.0%} of the draws.",
                "Restrict the prior to one mode at a time, or add a statistic that parts them.",
            )
            return
    step = "Its mean says little. Report the modes apart."
    if "posterior" not in idata:
        step = "This estimate is one of them. Pass bounds to choose."
    yield Finding(Severity.WARNING, text, step)


def _in_words(directions: xr.DataArray) -> str:
    labels, phrases = directions["parameter"].values, []
    for direction in directions.values:
        involved = labels[np.abs(direction) > 0.3 * np.abs(direction).max()]
        phrases.append(
            involved[0] if len(involved) == 1 else f"a combination of {listed(involved)}"
        )
    return listed(dict.fromkeys(phrases))


def identification(idata: xr.DataTree) -> Iterator[Finding]:
    test, quality = idata["misspecification"].to_dataset(), idata["summary_quality"]
    verdict = str(test["identification"].sel(distance="mahalanobis").item())
    if "uninformed" in quality:
        yield Finding(
            Severity.WARNING,
            f"No statistic informs {_in_words(quality['uninformed'])}, so the data say nothing "
            "of it.",
            "Add a statistic that moves with it, or fix it.",
        )
    elif "unresolved" in quality:
        yield not_checked(
            f"whether any statistic informs {_in_words(quality['unresolved'])}, since Monte "
            "Carlo error hides the slopes",
            "Raise the budget of the diagnosis.",
        )
    elif verdict == Identification.ONLY_BY_THE_LAW:
        yield Finding(
            Severity.NOTE,
            "Different parameters give the same mean summary and differ only in its spread. The "
            "synthetic likelihood learns from that, but minimum distance cannot, and only "
            "the synthetic θ* means anything.",
        )
    elif verdict == Identification.NOT_IDENTIFIED and "modes" not in idata:
        rank = test["rank"].sel(distance="mahalanobis")
        if "posterior" in idata and rank < quality.sizes["parameter"]:
            return  # Noise hid a slope. The posterior shows that no direction is uninformed.
        yield Finding(
            Severity.WARNING,
            "Different parameters give the same mean summary, as far as these simulations can "
            "tell, so θ* may not be unique.",
            "Add a statistic that tells them apart, or narrow the prior.",
        )


def prior_conflict(idata: xr.DataTree) -> Iterator[Finding]:
    group = idata["prior_conflict"]
    fit, sd = group["fit"].to_series(), posterior_sd(idata)
    is_far = group["tail_probability"] < _PRIOR_TAIL / np.sqrt(group.sizes["parameter"])
    is_far &= group.get("low_density", True) | group["outside_support"]
    if far := where(is_far):
        place = (
            "outside the prior's limits"
            if group["outside_support"][is_far].any()
            else "far in the prior's tail"
        )
        blame = "" if is_rejected(idata) else " The conflict is with the prior, not with the model."
        yield Finding(
            Severity.PROBLEM,
            f"The data ask for {point({k: fit[k] for k in far}, sd)}, {place}.{blame}",
            f"Widen the prior of {listed(far)}, and check the data's units.",
        )
    elif is_rejected(idata):
        low, high = np.array(settings_of(idata["diagnosis"])["bounds"])
        if len(edge := fit[np.minimum(abs(fit - low), abs(high - fit)) < 1e-6 * (high - low)]):
            yield Finding(
                Severity.NOTE,
                f"The closest fit has {point(edge.to_dict(), sd)}, on the search's edge.",
                "The model may lack what that limit stands for.",
            )


def robust(idata: xr.DataTree) -> Iterator[Finding]:
    for name, prior in idata["gamma_prior"].data_vars.items() if "gamma_prior" in idata else ():
        if "posterior" not in idata or name not in idata["posterior"]:
            continue
        size = abs(idata["posterior"][name]).median(["chain", "draw"])
        needed = where(size > abs(prior).quantile(0.9, "draw"))
        if needed:
            sizes = listed(f"'{k}' (|γ| ≈ {roughly(size.loc[k])})" for k in needed)
            yield Finding(
                Severity.NOTE,
                f"The robust adjustment was needed for {sizes}, where the prior expects about "
                f"{roughly(abs(prior).median())}.",
            )
        elif not is_rejected(idata):
            yield Finding(Severity.OK, f"No statistic needed the robust adjustment {name}.")


def estimate_findings(idata: xr.DataTree) -> Iterator[Finding]:
    """What a result of `minimum_distance` says by itself, before any diagnosis."""
    fit, more = idata["fit"], "Call sl.diagnose on this result to see which statistic is at fault."
    if "p_value" not in fit:
        yield not_checked(
            "whether the model can match the data, since the over-identification test needs a "
            "summary with more statistics than parameters"
        )
    else:
        p = float(fit["p_value"])
        test = (
            f"(J = {number(fit['j_statistic'])}, degrees of freedom "
            f"{int(fit['degrees_of_freedom'])}, p = {probability(p)})"
        )
        if p < LEVEL:
            severity = Severity.PROBLEM if p < _CLEAR else Severity.WARNING
            yield Finding(severity, f"The over-identification test rejects the model {test}.", more)
        else:
            yield Finding(Severity.OK, f"The over-identification test does not reject {test}.")
    yield from covariance(idata)
    if not fit["unique"]:
        yield Finding(
            Severity.WARNING,
            "Other parameters fit as well as this estimate.",
            "Add a statistic that tells them apart, or narrow the bounds.",
        )
    if fit["on_boundary"]:
        yield Finding(
            Severity.WARNING,
            "The estimate is on the edge of the bounds, where intervals do not hold.",
        )


def covariance(idata: xr.DataTree) -> Iterator[Finding]:
    """Which covariance the errors and tests rest on, if it is not the simulator's."""
    if "fit" not in idata or "gap_cov" not in idata["fit"]:
        return
    settings = settings_of(idata["fit"])
    source = "observed_cov" if settings["covariance"] == "given" else "a bootstrap of the data"
    text = f"The errors and tests take the statistics' covariance from {source}"
    if settings["simulation_share"] == "none":
        yield Finding(
            Severity.WARNING,
            f"{text}. The simulator is deterministic, so no share of simulation error was added.",
            "If it has fixed draws, k times as many as the data, pass simulation_ratio=k.",
        )
    elif settings["simulation_share"] == "ratio":
        factor = 1 + 1 / settings["simulation_ratio"]
        yield Finding(
            Severity.NOTE, f"{text}, times {factor:.3g} for the simulated sample's error."
        )
    else:
        yield Finding(
            Severity.NOTE, f"{text}, and add the measured error of the simulations' mean."
        )
