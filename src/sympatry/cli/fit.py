"""`sympatry fit`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from sympatry.cli.one_response import check_neighbours, named_priors, read_rows
from sympatry.cli.outputs import CHECKPOINT, check_outputs, resuming
from sympatry.cli.reading import Reading, column_names
from sympatry.cli.terminal import cautions_once, typed
from sympatry.errors import SympatryError


def _refuse(options: dict[str, object], reason: str) -> None:
    """An option that would have no effect is a mistake."""
    for name, value in options.items():
        if value is not None:
            raise SympatryError(f"--{name} {reason}")


def _number_or_column(text: str | None) -> int | str | None:
    return int(text) if text is not None and text.removeprefix("-").isdecimal() else text


def fit(
    species: Path,
    /,
    *,
    formula: str,
    out: Path,
    sites: Path | None = None,
    family: str | None = None,
    link: str | None = None,
    traits: Path | None = None,
    trait_formula: str | None = None,
    tree: Path | None = None,
    id: str | None = None,
    categorical: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    no_pooling: bool = False,
    neighbours: Path | None = None,
    trials: str | None = None,
    dispersion: str | None = None,
    cutoffs: str | None = None,
    presence: str | None = None,
    visits: str | None = None,
    detection: str | None = None,
    weights: str | None = None,
    priors: str | None = None,
    prior: list[str] | None = None,
    method: Literal["auto", "variational", "classic", "laplace", "reml", "mcmc"] = "auto",
    chains: int | None = None,
    draws: int | None = None,
    warmup: int | None = None,
    seed: int | None = None,
    jobs: int | None = None,
    folds: str | None = None,
    by: str | None = None,
    force: bool = False,
    checkpoint: Path | None = None,
    scheduler: str | None = None,
    reading: Reading | None = None,
) -> None:
    """Fit one model, print its summary, and write coefficients.csv, fit.nc and report.html.

    Parameters
    ----------
    species
        A table of sites by species; or, if the formula names a response, the one table that has it.
    formula
        Terms as in R, such as "~ pH + latent(2)".
    out
        The folder for the results.
    sites
        A table of the sites' covariates and groups.
    family
        Such as binomial, negative_binomial, ordered_beta, ordinal, tweedie or gaussian.
    link
        For binomial, logit (the default), probit or cloglog.
    traits
        A table of the species' traits.
    trait_formula
        The traits on which the coefficients depend, such as "~ height".
    tree
        A Newick file of the species' phylogeny, or a table of their correlations.
    id
        The column of site ids, if it is not the first.
    categorical
        Columns of numbers that are levels of a factor.
    no_pooling
        Estimate each species on its own, as in the classic GLLVM.
    neighbours
        For car() and bym2(), an edge list, a matrix or a file of polygons.
    trials
        For a binomial family, the column of trials, or their number.
    dispersion
        Which species share a dispersion: species (none do), common, or a column of the traits.
    cutoffs
        The same for the cut-offs of ordinal and ordered_beta.
    presence
        For a hurdle, the formula of presence.
    visits
        For occupancy, the column that says which site each row is a visit to.
    detection
        For occupancy, the formula of detection.
    weights
        For one response, the column of weights.
    priors
        hmsc, for the priors of Hmsc.
    prior
        For one response, such as "month=normal(0, 1)". Repeat it for each parameter.
    method
        mcmc samples the posterior; the others fit by likelihood.
    chains
        For MCMC; 4 unless given.
    draws
        For MCMC, the draws in each chain. Unless given, it runs until converged.
    warmup
        For MCMC, the iterations that each chain discards.
    seed
        For MCMC and the folds.
    jobs
        How many threads, chains or folds run at once.
    folds
        Also cross-validate, on this number of folds or on those in this column.
    by
        A column whose groups stay whole in the folds.
    force
        Replace earlier results.
    checkpoint
        For MCMC, the file from which a run continues; checkpoint.npz in the results' folder unless given.
    scheduler
        The address of a Dask scheduler on which to run the chains and folds.
    """
    from sympatry.api import Model
    from sympatry.data.survey import Survey, read_survey
    from sympatry.evaluation import cross_validate
    from sympatry.evaluation.folds import make_folds
    from sympatry.parallel import cluster
    from sympatry.report.spreadsheet import write_csv

    texts = trait_formula, id, folds, by, trials, weights
    trait_formula, id, folds, by, trials, weights = (None if text is None else typed(text) for text in texts)
    of_family: dict[str, Any] = {"dispersion": dispersion, "cutoffs": cutoffs, "presence": presence}
    of_family |= {"visits": visits, "detection": detection}
    factors, reading = column_names(categorical), reading or Reading()
    if method != "mcmc":
        sampling: dict[str, object] = {"chains": chains, "draws": draws, "warmup": warmup, "checkpoint": checkpoint}
        _refuse(sampling, "is for sampling. Add --method mcmc.")
    if folds is None:
        _refuse({"by": by}, "keeps groups whole in folds. Add --folds, with their number.")
    if trait_formula is None and {dispersion, cutoffs} <= {None, "species", "common"}:
        _refuse({"traits": traits}, 'needs --trait-formula to say which traits to use, such as "~ height".')
    if traits is None:
        _refuse({"trait-formula": trait_formula}, "needs --traits, the file that has them.")
    if prior is not None:
        _refuse({"priors": priors}, "is for a species table, and --prior for one response. Leave one of them out.")
    model = Model(
        typed(formula),
        family,
        link,
        trait_formula,
        pooling=not no_pooling,
        priors=priors if prior is None else named_priors(prior),
        trials=_number_or_column(trials),
        weights=weights,
        **{name: None if text is None else typed(text) for name, text in of_family.items()},
    )
    check_neighbours(model, neighbours)
    if model.parsed.response is None:
        _refuse(
            {"weights": weights, "prior": prior},
            'is for one response. Name it in the formula, as in "y ~ x".',
        )
    else:
        of_surveys: dict[str, object] = {"sites": sites, "traits": traits, "tree": tree, "id": id}
        of_surveys |= {name.replace("_", "-"): value for name, value in reading.of_species().items()}
        _refuse(of_surveys, "is for a species table, but the formula has a response.")
    table, saved, report = (out.expanduser() / name for name in ("coefficients.csv", "fit.nc", "report.html"))
    check_outputs([table, saved, report], force)

    with cautions_once() as show, cluster(scheduler):
        data = (
            read_survey(
                species,
                sites,
                traits,
                tree,
                neighbours,
                id=id,
                categorical=factors,
                **reading.of_files(),
                **reading.of_species(),
            )
            if model.parsed.response is None
            else read_rows(model, species, neighbours, factors, reading)
        )
        split = _number_or_column(folds)
        make_folds(data.sites if isinstance(data, Survey) else data, split, by, seed or 0)  # fails before a long fit
        result = (
            resuming(
                partial(model.sample, data, 4 if chains is None else chains, draws, warmup, seed, jobs),
                checkpoint or saved.with_name(CHECKPOINT),
                force,
            )
            if method == "mcmc"
            else model.fit(data, method, jobs)
        )
        evaluation = None if split is None else cross_validate(result, split, by, seed or 0, jobs)
        result.save(saved)
        write_csv(result.coefficients(), table)
        (evaluation or result).report(report)
        show(result.summary())
        if evaluation:
            show(evaluation.summary())
    print(f"Wrote {table}, {saved} and {report}.")
