"""The methods of a fitted `Model`. Each is a function of the result, in the module of its topic."""

import pandas as pd

from sympatry.results import (
    associations,
    criteria,
    drawn_effects,
    ordination,
    partitioning,
    prediction,
    rasters,
    relative,
    residuals,
    scenarios,
    simulation,
    term_test,
)
from sympatry.results.additive import Additive
from sympatry.results.predictor import Predictor
from sympatry.results.targets import find_target


class Answers(Additive):
    def held_out(self, table: pd.DataFrame, given: pd.DataFrame | None = None) -> pd.DataFrame:
        predictor = Predictor(self, find_target(self, "species", "expected"))
        return prediction.predicted(predictor, prediction.Request.read(self, table, None, given), None, 1)

    predict = prediction.predict
    predict_draws = prediction.predict_draws
    predict_raster = rasters.predict_raster
    extrapolation = scenarios.extrapolation
    simulate = simulation.simulate
    gradient = drawn_effects.gradient
    contrast = drawn_effects.contrast
    partition = partitioning.partition
    worm = residuals.worm
    moran = residuals.moran
    residuals = residuals.residuals
    loo = criteria.loo
    waic = criteria.waic
    test = term_test.test


class CommunityAnswers(Answers):
    association_pairs = associations.association_pairs
    associations = associations.associations
    ordination = ordination.ordination
    cooccurrence = simulation.cooccurrence
    relative_effects = relative.relative_effects
    trait_shares = partitioning.trait_shares
