"""Policy gradients by double fitted iteration, for any concave utility of the occupancy measure."""

from ._api import Estimate, Interval, Run, collect, estimate, evaluate, solve, train
from ._policy import Policy
from ._utility import FeatureUtility, Utility

__all__ = [
    "Estimate",
    "FeatureUtility",
    "Interval",
    "Policy",
    "Run",
    "Utility",
    "collect",
    "estimate",
    "evaluate",
    "solve",
    "train",
]
