"""How well fitted models explain their data and predict held-out rows."""

from sympatry.evaluation.comparing import compare, cross_validate
from sympatry.evaluation.outcome import Evaluation

__all__ = ["Evaluation", "compare", "cross_validate"]
