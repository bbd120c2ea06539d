"""A community's likelihood fit to the rows outside a fold. It only predicts, so it has no standard errors."""

from functools import cached_property

from sympatry.arrays import Floats, Ints
from sympatry.engines.variational.ascent import maximise_again
from sympatry.numerics.threads import one_blas_thread
from sympatry.results.community_fit import CommunityFit


class CommunityFold(CommunityFit):
    @classmethod
    def started_from(cls, whole: CommunityFit, rows: Ints) -> "CommunityFold":
        setup = whole.setup_for(rows)
        with one_blas_thread():
            return cls(whole.model, setup, whole.method, maximise_again(setup.community, whole.optimum, rows))

    @cached_property
    def _theta(self) -> Floats:
        layout = self.setup.responses.layout
        return layout.theta(layout.parameters(self.optimum.state.theta, self.setup.scale.units))
