"""The distributions that `BARTModel` can give the outcome. `docs/families.md` lists them."""

from jaxbart.families.base import Family
from jaxbart.families.beta import Beta
from jaxbart.families.binary import Bernoulli, Binomial
from jaxbart.families.categorical import Categorical
from jaxbart.families.counts import NegativeBinomial, Poisson
from jaxbart.families.custom import Custom
from jaxbart.families.gamma import Gamma
from jaxbart.families.lognormal import LogNormal
from jaxbart.families.multivariate import MultivariateNormal
from jaxbart.families.normal import Normal
from jaxbart.families.ordinal import Ordinal
from jaxbart.families.quantile import Quantile
from jaxbart.families.student import StudentT
from jaxbart.families.zeros import Hurdle, ZeroInflated

__all__ = ["Bernoulli", "Beta", "Binomial", "Categorical", "Custom", "Family", "Gamma", "Hurdle"]
__all__ += ["LogNormal", "MultivariateNormal", "NegativeBinomial", "Normal", "Ordinal", "Poisson"]
__all__ += ["Quantile", "StudentT", "ZeroInflated"]
