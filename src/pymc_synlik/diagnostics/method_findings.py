"""Verdicts on how the model was fitted: the summaries, the simulations and the sampler."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from pymc_synlik.diagnostics.fit_findings import has_learnt_law, is_out_of_reach, is_rejected
from pymc_synlik.diagnostics.residual_test import LEVEL
from pymc_synlik.results.finding import (
    MOST_WIDENING,
    Finding,
    Severity,
    not_checked,
    stored_findings,
)
from pymc_synlik.results.groups import Method, method_of, settings_of
from pymc_synlik.results.mixing import LEAST_RENEWALS
from pymc_synlik.results.wording import listed, number, probability, quoted, roughly, where

_LEAST_DATA_SETS = 10


def normality(idata: xr.DataTree) -> Iterator[Finding]:
    settings = settings_of(idata["diagnosis"])
    if method_of(idata) == Method.ABC:
        return
    if has_learnt_law(idata):
        text = "The emulator learnt the law of the summaries, so they need not be normal."
        yield Finding(Severity.OK if idata["emulator"]["passed"] else Severity.NOTE, text)
        return
    if "normality" not in idata:
        yield not_checked(
            "whether the summaries are normal, since nearly all simulations fail at this result"
        )
        return
    group = idata["normality"]
    mixed, severe = where(group["kind"] == "mixture"), where(group["severe"])
    if mixed or group["joint_kind"] == "mixture":
        text = (
            f"The simulations of {quoted(mixed)} are"
            if mixed
            else "Taken together, the simulated summaries are"
        )
        text += " a mixture of separate clusters"
        text += f", with {float(group['minority'].max()):.0%} in the smaller" if mixed else ""
        text += ". One normal law cannot describe that, so the result is unreliable."
        if hidden := where((group["tail_probability"] < 0.02) & (abs(group["z_score"]) < 2)):
            row = group.to_dataset().sel(statistic=hidden[0])
            share = min(1 - float(row["tail_probability"]) / 2, 0.999)
            text += (
                f" The observed '{hidden[0]}' is beyond {share:.1%} of the simulations, though its "
                f"z-score is only {float(row['z_score']):.1f}."
            )
        yield Finding(
            Severity.PROBLEM,
            text,
            "Tighten the condition given=, so that it keeps only the cluster that the data are in."
            if settings["conditioned"]
            else "Condition on the cluster that the data are in: pass given= to the term, with a "
            "test on a data set such as an outbreak's having taken off.",
        )
    elif (
        odd := severe or where(group["kind"].isin(["skewed", "heavy-tailed", "few values"]))
    ) and settings["gaussian"]:
        kinds = listed(f"'{name}' ({group['kind'].loc[name].item()})" for name in odd)
        yield Finding(
            Severity.WARNING if severe else Severity.NOTE,
            f"The simulations of {kinds} are {'far from' if severe else 'not quite'} normal.",
            _how_to_transform(idata, odd),
        )
    elif group["joint_kind"] == "heavy-tailed" and settings["gaussian"]:
        yield Finding(
            Severity.NOTE,
            "Each statistic looks normal, but together they do not: some depend on others along "
            "a curve.",
            "Drop statistics that are functions of others.",
        )
    elif constant := where(group["kind"] == "constant"):
        yield not_checked(f"the law of {quoted(constant)}, which did not vary at this result")
    elif not odd and group["joint_kind"] == "normal":
        yield Finding(Severity.OK, "The simulated summaries look normal.")


def _how_to_transform(idata: xr.DataTree, names: list[str]) -> str:
    """Advice that these statistics' values allow."""
    stored = idata["simulated_summaries"].to_dataset().sel(statistic=names)
    shape = idata["normality"].to_dataset().sel(statistic=names)
    least = min(float(stored["simulated"].min()), float(stored["observed"].min()))
    if (shape["kind"] == "few values").all():
        return "Pool them into fewer statistics, each of which takes more values."
    if least < 0 or (shape["skewness"] <= 0).any():
        step = "Transform them in the summary, as by np.arcsinh of their gap from a typical value."
    else:
        step = f"Transform them in the summary, as by a {'log' if least > 0 else 'square root'}."
    if "sample_stats" in idata and not settings_of(idata["diagnosis"])["robust"]:
        step += " Or pass estimator=sl.Semiparametric() to the term."
    return step


def noise(idata: xr.DataTree) -> Iterator[Finding]:
    if "likelihood_noise" not in idata:
        return
    group = idata["likelihood_noise"].to_dataset()
    per_block = group["loglik_sd"].fillna(np.inf) / np.sqrt(group["noise_blocks"])
    row = group.isel(term=int(per_block.argmax("term")))
    name, sd, n_sims = row["term"].item(), float(row["loglik_sd"]), int(row["n_sims"])
    text = (
        f"With n_sims = {n_sims:,}, the log-likelihood of {name} has sd {sd:.2g} at the "
        "posterior's centre"
    )
    if not np.isfinite(sd):
        yield Finding(
            Severity.WARNING,
            f"With n_sims = {n_sims:,}, the estimate of {name} is often unavailable or zero.",
            "Raise n_sims, and remove constant or repeated statistics.",
        )
    elif per_block.max() <= 1.8:
        is_stuck = idata["diagnosis"].get("noise_renewals", 1) < LEAST_RENEWALS
        yield from [] if is_stuck else [Finding(Severity.OK, f"{text}, which is low enough.")]
    elif is_out_of_reach(idata):
        yield Finding(Severity.NOTE, f"{text}, because the data are out of reach.")
    else:
        enough = float(row["recommended_n_sims"])
        step = f"Use n_sims={enough:.7g}" if np.isfinite(enough) else "Raise n_sims"
        yield Finding(
            Severity.WARNING,
            f"{text}, so chains stick.",
            f"{step}, or shrink with sl.choose_n_sims.",
        )


def cut_off(idata: xr.DataTree) -> Iterator[Finding]:
    """Where all simulations equal the data there is no normal density, however well they fit."""
    stats = idata.children.get("sample_stats", {})
    if "n_unavailable" not in stats or "simulated_summaries" not in idata:
        return
    group = idata["simulated_summaries"]
    at_an_atom = where((group["simulated"] == group["observed"]).mean("simulation") > 0.5)
    if at_an_atom and (share := float(stats["n_unavailable"].mean())) > 0.05:
        yield Finding(
            Severity.PROBLEM,
            f"Most simulations of {quoted(at_an_atom)} equal the observed value exactly. For "
            f"every 100 draws, {100 * share:.0f} estimates did not exist, because all of them did. "
            "So the posterior is cut off where the model fits best.",
            "Use sl.sample_abc_smc, which needs no density.",
        )


def failures(idata: xr.DataTree) -> Iterator[Finding]:
    if "failures" not in idata:
        return
    group = idata["failures"].to_dataset()
    verb = (
        "fail or miss the condition" if settings_of(idata["diagnosis"])["conditioned"] else "fail"
    )
    rate = float(group["rate"].sel(source="posterior"))
    text = f"Near this result, {rate:.1%} of simulations {verb}, which the fit allows for."
    if rate < 0.001:
        text = f"Near this result, hardly any simulations {verb}."
    for source in group["source"].values:
        rates, edges = (group[name].sel(source=source).values for name in ("binned_rate", "edges"))
        j = int(np.ptp(rates, axis=1).argmax())
        mean, count = rates[j].mean(), int(group["n_draws"]) / rates.shape[1]
        if np.ptp(rates[j]) > 6 * np.sqrt(mean * (1 - mean) / count):
            k = int(rates[j].argmax())
            text += (
                f" Under the {source} the rate is highest, at {rates[j, k]:.0%}, "
                f"for {group['parameter'].values[j]} between "
                f"{number(edges[j, k])} and {number(edges[j, k + 1])}."
            )
            break
    if rate > 0.5:
        yield Finding(
            Severity.WARNING,
            text,
            "Most simulations are lost, so raise n_sims or mend the simulator.",
        )
    else:
        yield Finding(Severity.NOTE, text)


def summary_quality(idata: xr.DataTree) -> Iterator[Finding]:
    group = idata["summary_quality"]
    words = {"weak": "barely moving with the parameters", "redundant": "repeating what others say"}
    parts = [
        f"{quoted(names)} {'is' if len(names) == 1 else 'are'} {kind}, {why}"
        for kind, why in words.items()
        if (names := where(group["kind"] == kind))
    ]
    if parts:
        dropped = where(~group["suggested"].astype(bool) & (group["kind"] != "informative"))
        step = (
            f"For the fit alone, {quoted(dropped)} can go, at the price of a weaker test."
            if dropped
            else ""
        )
        yield Finding(Severity.NOTE, f"Of the statistics, {'; '.join(parts)}.", step)


def abc(idata: xr.DataTree) -> Iterator[Finding]:
    if "abc" not in idata:
        return
    settings = settings_of(idata["abc"])
    adjust = settings["adjust"]
    yield from stored_findings(settings)
    if "widening" not in idata["abc"]:
        yield not_checked(
            "how much of the width is tolerance, which takes 30 effective draws",
            "Sample again, and keep more draws.",
        )
    elif not settings["problems"]:
        yield _width(idata)
    if adjust not in (None, "robust") and idata["abc_adjustment"]["leaves_support"]:
        raw = idata["abc_adjustment"]["adjusted_pseudo_true"].sel(scale="raw").to_series()
        yield Finding(
            Severity.WARNING,
            f"On the raw scale, regression adjustment aims at θ̃* = {listed(map(number, raw))}, "
            "outside the prior's support.",
            "Use adjust='robust'.",
        )
    if "abc_checks" not in idata:
        yield not_checked(
            "ABC's acceptance rate against that of data from the model, for want of simulations",
            "Raise the budget of the diagnosis.",
        )
        return
    checks = idata["abc_checks"]
    curve, gap = checks["acceptance_p_value"], checks["gap_p_value"]
    text = (
        f"The acceptance rate {'lies below' if curve < LEVEL else 'agrees with'} that of data "
        f"from the model (p = {probability(curve)}). A regression adjustment would move the "
        f"posterior {'further' if gap < LEVEL else 'no further'} than for such data "
        f"(p = {probability(gap)})."
    )
    if min(curve, gap) < LEVEL / 2:
        yield Finding(
            Severity.WARNING,
            text,
            "That is a sign of misspecification."
            + ("" if adjust in (None, "robust") else " Use adjust='robust' or none."),
        )
    else:
        yield Finding(Severity.NOTE if min(curve, gap) < LEVEL else Severity.OK, text)
    if "noise" in checks:
        yield from _tolerance(idata, float(checks["noise"]))


def _width(idata: xr.DataTree) -> Finding:
    widening = max(float(idata["abc"]["widening"].max()), 1)
    if widening > MOST_WIDENING:
        return Finding(
            Severity.WARNING,
            f"The tolerance may have made an sd {roughly(widening)} times what the data warrant. "
            "The draws are too few to be sure.",
            "Raise the budget, and keep more draws.",
        )
    return Finding(Severity.OK, f"The tolerance adds about {widening - 1:.0%} to the sds, or less.")


def _tolerance(idata: xr.DataTree, noise: float) -> Iterator[Finding]:
    """Where the tolerance lies against ε*, which matters if the model cannot match the data."""
    tolerance = float(idata["abc"]["tolerance"])
    epsilon = float(idata["misspecification"]["epsilon_star"].sel(distance="abc"))
    excess = (tolerance - epsilon) / max(noise, 1e-300)
    text = (
        f"The tolerance {number(tolerance)} is {roughly(abs(excess))} noise sds "
        f"{'above' if excess > 0 else 'below'} ε* = {number(epsilon)}"
    )
    if excess < -3 and is_rejected(idata):
        text += (
            ", so only freak simulations pass, and the posterior need not concentrate at θ* at all."
        )
        yield Finding(Severity.PROBLEM, text, "Use a tolerance above ε*.")
    elif excess > 4:
        text += (
            ", so the unadjusted posterior is flat over an ellipsoid whose size the tolerance "
            "sets, not the data."
        )
        yield Finding(Severity.NOTE if "widening" in idata["abc"] else Severity.WARNING, text)
    elif is_rejected(idata):
        yield Finding(
            Severity.NOTE,
            f"{text}. That near it, the posterior is not Gaussian, and its intervals are not "
            "confidence intervals.",
        )


def emulator(idata: xr.DataTree) -> Iterator[Finding]:
    if "emulator" not in idata:
        return
    settings = settings_of(idata["emulator"])
    yield from stored_findings({"problems": settings["findings"]} | settings)
    if idata["emulator"]["passed"]:
        yield Finding(Severity.OK, "The emulator passed its check on held-out simulations.")


def table(idata: xr.DataTree) -> Iterator[Finding]:
    groups = [idata[name] for name in ("emulator", "abc") if name in idata]
    if any(settings_of(group).get("table_verified") is False for group in groups):
        yield not_checked(
            "whether the table is from this model's simulator. It was not verified, since none of "
            "its rows could be simulated again"
        )


def calibration(idata: xr.DataTree) -> Iterator[Finding]:
    if "calibration" not in idata:
        return
    group = idata["calibration"]
    count = idata["prior_sbc"].sizes["draw"]
    if group["passed"] and count < _LEAST_DATA_SETS:
        yield not_checked(
            f"calibration, since {count} data sets could hardly show a fault",
            "Run the same call again, to the end.",
        )
        return
    if group["passed"]:
        yield Finding(
            Severity.OK, f"The posteriors are calibrated, as far as {count} data sets can show."
        )
        return
    worst = group["parameter"].values[int(group["p_value"].values.argmin())]
    coverage = float(group["coverage"].sel(parameter=worst, level=0.8))
    shape = (
        "too narrow or off centre"
        if coverage < 0.75
        else "too wide"
        if coverage > 0.87
        else "off centre"
    )
    yield Finding(
        Severity.PROBLEM,
        f"The posteriors are not calibrated (p = {probability(group['p_value'].min())} for "
        f"{worst}, over {count} data sets). They are {shape}: 80% intervals covered "
        f"{coverage:.0%}.",
        "Check the summaries' normality, n_sims or the tolerance, and any shrinkage.",
    )
