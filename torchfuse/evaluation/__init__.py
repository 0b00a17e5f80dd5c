"""Measure, see and profile results."""

from torchfuse.evaluation._compare import compare
from torchfuse.evaluation._scores import Scores, evaluate

__all__ = ["Scores", "compare", "evaluate"]
