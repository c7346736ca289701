"""Verdicts on the model: whether it can match the data, and what is estimated if not."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from pymc_synlik.core.search.identification import Identification
from pymc_synlik.diagnostics.misspecification import LEVEL
from pymc_synlik.diagnostics.wording import (
    Finding,
    Severity,
    elements,
    listed,
    number,
    point,
    probability,
    quoted,
    where,
)
from pymc_synlik.inference.results import settings_of

_PRIOR_TAIL = 0.01
_CLEAR = 0.01  # A p-value below this is a problem, and above it a warning.


def is_rejected(idata: xr.DataTree) -> bool:
    return bool(idata["misspecification"]["p_value"] < LEVEL)


def is_out_of_reach(idata: xr.DataTree) -> bool:
    """Whether the model is clearly rejected, with no robust term to allow for that."""
    is_robust = settings_of(idata["diagnosis"])["robust"]
    return bool(idata["misspecification"]["p_value"] < _CLEAR) and not is_robust


def posterior_sd(idata: xr.DataTree) -> dict[str, float]:
    return idata["diagnosis"]["sd"].to_series().to_dict()


def mismatch(idata: xr.DataTree) -> Iterator[Finding]:
    test, settings = idata["misspecification"], settings_of(idata["diagnosis"])
    p = f"p = {probability(test['p_value'])}, from {int(test['n_replicates']):,} replicates"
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
            f"(z = {float(row['z_score']):.1f}, tail probability "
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
    repair = "pass robust='variance' to the term"
    if settings["method"] == "abc":
        repair = "pass adjust='robust' to sample_abc"
    elif {"emulator", "estimate"} & set(idata.children):
        repair = "drop those statistics, or use pm.sample with robust='variance' on the term,"
    yield Finding(
        Severity.PROBLEM,
        text.strip(),
        f"Extend the model, or {repair} to fit what it can match.",
    )


def target_label(idata: xr.DataTree) -> str | None:
    """The distance whose θ* this result should centre on."""
    settings, known = settings_of(idata["diagnosis"]), idata["pseudo_true"]["distance"].values
    label = "abc" if settings["method"] == "abc" else settings["distance"]
    return label if label in known and not settings["robust"] else None


def pseudo_true(idata: xr.DataTree) -> Iterator[Finding]:
    settings, sd, label = settings_of(idata["diagnosis"]), posterior_sd(idata), target_label(idata)
    stars, test = idata["pseudo_true"].to_dataset(), idata["misspecification"].to_dataset()
    text = ""
    if is_rejected(idata) and "euclidean" in stars["distance"]:
        row = test.sel(distance="euclidean")
        text = (
            f"What is estimated is a pseudo-true value. In Euclidean distance the model comes "
            f"closest at {point(elements(stars.sel(distance='euclidean')), sd)}, where ε* = "
            f"{number(row['epsilon_star'], float(row['epsilon_error']))} remains. "
        )
    if "abc_adjustment" in idata and settings_of(idata["abc"])["adjust"] != "robust":
        moved = idata["abc_adjustment"]["adjusted_pseudo_true"]
        scale = settings_of(idata["abc"]).get("adjust_scale", "unconstrained")
        target, name = moved.sel(scale=scale).to_series().to_dict(), "the adjusted value θ̃*"
    elif label is not None:
        used = settings["distance"] if label != "abc" else f"{settings['distance']} (ABC's)"
        target, name = elements(stars.sel(distance=label)), f"θ* under the {used} distance"
    elif settings["robust"]:
        target, name = (
            elements(idata["matched_fit"]),
            "the fit to the statistics that can be matched",
        )
    else:
        yield from [Finding(Severity.NOTE, text.strip())] if text else []
        return
    mean = idata["diagnosis"]["mean"].to_series()
    gap = max(abs(mean[k] - target[k]) / max(sd[k], 1e-300) for k in sd)
    is_far = gap > 2 and "modes" not in idata and (label is None or _is_sharp(idata, label, gap))
    text += f"This result should centre on {name}, {point(target, sd)}"
    text += ", one of several modes." if "modes" in idata else f". It is {gap:.1f} sds away."
    severity = Severity.WARNING if is_far else Severity.NOTE if is_rejected(idata) else Severity.OK
    step = "A strong prior or another likelihood explains that; otherwise distrust the draws."
    if "posterior" not in idata:
        step = "One of the two searches has missed the minimum. Narrow the bounds."
    yield Finding(severity, text, step if is_far else "")


def _is_sharp(idata: xr.DataTree, label: str, gap: float) -> bool:
    """Whether θ* is a single inner point, known well enough to judge a result `gap` sds away."""
    row, sd = idata["misspecification"].to_dataset().sel(distance=label), posterior_sd(idata)
    errors = elements(idata["pseudo_true_error"].to_dataset().sel(distance=label))
    is_blurred = any(3 * errors[k] > (gap - 2) * sd[k] for k in sd)
    return bool(row["unique"]) and not (row["on_boundary"] or is_blurred)


def modes(idata: xr.DataTree) -> Iterator[Finding]:
    if "modes" in idata:
        found, count = idata["modes"].to_dataset(), idata["modes"].sizes["mode"]
        places = [
            ", ".join(f"{k} = {x:.2g}" for k, x in list(elements(found.isel(mode=i)).items())[:4])
            for i in range(count)
        ]
        yield Finding(
            Severity.WARNING,
            f"The synthetic-likelihood posterior has {('two', 'three', 'four')[count - 2]} modes, "
            f"near {listed(places)}.",
            "Its mean says little. Check that the chains visit each mode, and report them apart.",
        )


def identification(idata: xr.DataTree) -> Iterator[Finding]:
    test, quality = idata["misspecification"].to_dataset(), idata["summary_quality"]
    verdict = str(test["identification"].sel(distance="mahalanobis").item())
    if "uninformed" in quality:
        labels, phrases = quality["parameter"].values, []
        for direction in quality["uninformed"].values:
            involved = labels[np.abs(direction) > 0.3 * np.abs(direction).max()]
            phrases.append(
                involved[0] if len(involved) == 1 else f"a combination of {listed(involved)}"
            )
        yield Finding(
            Severity.WARNING,
            f"No statistic informs {listed(dict.fromkeys(phrases))}, so the data say "
            "nothing of it.",
            "Add a statistic that moves with it, or fix it.",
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
            sizes = listed(f"'{k}' (|γ| ≈ {float(size.loc[k]):.1f})" for k in needed)
            yield Finding(
                Severity.NOTE,
                f"The robust adjustment was needed for {sizes}, where the prior expects about "
                f"{float(abs(prior).median()):.1f}.",
            )
        elif not is_rejected(idata):
            yield Finding(Severity.OK, f"No statistic needed the robust adjustment {name}.")
