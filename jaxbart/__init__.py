from jaxbart.forest.evaluation import evaluate
from jaxbart.forest.prior import ForestPrior
from jaxbart.forest.splitnet import SplitNet
from jaxbart.forest.sweep import init, step
