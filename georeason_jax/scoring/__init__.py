"""The public `Detector`: score, stream, save and load."""

from georeason_jax.core.result import Result
from georeason_jax.scoring.detector import Detector

__all__ = ["Detector", "Result"]
