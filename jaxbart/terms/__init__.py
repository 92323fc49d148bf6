"""The parts that add up to a predictor of `BARTModel`. `docs/terms.md` describes them."""

from jaxbart.terms.groups import Groups
from jaxbart.terms.linear import Linear
from jaxbart.terms.trees import Trees

__all__ = ["Groups", "Linear", "Trees"]
