"""Functions on the unit cube with known structure, and regression data drawn from them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxbart.forest.arguments import check_choice, check_count, check_number

Function = Callable[[np.ndarray], np.ndarray]

NUM_OCTAVES = 14  # Of a rough function: down to detail that no feasible sample resolves.


def make_regression(
    function: Function,
    num_rows: int,
    num_features: int,
    noise: float = 1.0,
    random_state: Any = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Draw uniform `X` on the unit cube, and `y = function(X) + noise * normal`.

    Examples
    --------
    >>> X, y = make_regression(friedman, 100, 20, random_state=0)
    >>> X.shape, y.shape
    ((100, 20), (100,))
    """
    check_count("num_rows", num_rows, 1)
    check_count("num_features", num_features, 1)
    check_number("noise", noise, 0, np.inf, closed=True)
    rng = np.random.default_rng(random_state)
    X = rng.random((num_rows, num_features))
    return X, function(X) + noise * rng.standard_normal(num_rows)


def _rows(X: ArrayLike, least_features: int) -> np.ndarray:
    X = np.asarray(X, float)
    if X.ndim != 2 or X.shape[1] < least_features:
        raise ValueError(
            f"X must have shape (row, feature), with {least_features} features or more; "
            f"got {X.shape}."
        )
    return X


def _in_cube(X: np.ndarray) -> np.ndarray:
    if not np.all((X >= 0) & (X <= 1)):
        raise ValueError("This function is defined on the unit cube; X has values outside it.")
    return X


def friedman(X: ArrayLike) -> np.ndarray:
    """Friedman's (1991) smooth function of the first five features."""
    a, b, c, d, e = _rows(X, 5).T[:5]
    return 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e


def doppler(X: ArrayLike) -> np.ndarray:
    """Donoho and Johnstone's (1994) wave in the first feature, ever faster towards 0."""
    x = _in_cube(_rows(X, 1)[:, 0])
    return np.sqrt(x * (1 - x)) * np.sin(2 * np.pi * 1.05 / (x + 0.05))


def ripple(X: ArrayLike, jump: str | None = None) -> np.ndarray:
    """Rings around the centre of the cube, in all features at once.

    `jump` adds a step of height 2: "axis" where exactly one of the first two features is over
    1/2, and "oblique" where the mean of all features is.
    """
    check_choice("jump", jump, (None, "axis", "oblique"))
    X = _rows(X, 2 if jump == "axis" else 1) - 0.5
    rings = np.sin(10 * (X**2 - 1 / 12).sum(axis=1) / X.shape[1] ** 0.5)
    if jump is None:
        return rings
    return rings + np.sign(-X[:, 0] * X[:, 1] if jump == "axis" else X.sum(axis=1))


@dataclass(frozen=True)
class Piecewise:
    """A sparse, piecewise, anisotropic Hölder function (Jeong and Ročková 2023).

    Make one with `Piecewise.random`. Each piece is a constant plus a sum of ever finer waves, so
    that it is everywhere as rough as its smoothness allows.

    Attributes
    ----------
    features : ndarray, shape (active,)
    boxes : ndarray, shape (piece, 2, active)
    smoothness : ndarray, shape (piece, active)
    phases : ndarray, shape (piece, octave, active)
    levels : ndarray, shape (piece,)
    """

    features: np.ndarray
    boxes: np.ndarray
    smoothness: np.ndarray
    phases: np.ndarray
    levels: np.ndarray

    @classmethod
    def random(
        cls,
        smoothness: Sequence[float],
        *,
        features: Sequence[int] | None = None,
        num_pieces: int = 1,
        jump: float = 1.0,
        random_state: Any = None,
    ) -> "Piecewise":
        """Draw a function.

        Parameters
        ----------
        smoothness : sequence of float
            The Hölder exponent along each active feature, above 0 and at most 1. Each piece
            shuffles them, which keeps their harmonic mean. 1 holds up to a log factor.
        features : sequence of int, optional
            The active features; by default the first ones.
        num_pieces : int
            The leaves of a random tree on the active features. The function jumps between them.
        jump : float
            The distance between the constants of successive pieces.
        random_state : int or Generator, optional

        Examples
        --------
        >>> function = Piecewise.random([0.5, 1.0], num_pieces=3, random_state=0)
        >>> round(function.rate, 3)
        0.2
        """
        exponents, rng = np.asarray(smoothness, float), np.random.default_rng(random_state)
        active = np.arange(exponents.size) if features is None else np.asarray(features)
        is_list = exponents.ndim == 1 and exponents.size > 0
        if not (is_list and 0 < exponents.min() <= exponents.max() <= 1):
            raise ValueError(f"smoothness must list numbers in (0, 1]; got {smoothness!r}.")
        if active.shape != exponents.shape or len(set(active[active >= 0])) < len(active):
            raise ValueError(f"features must list {len(exponents)} columns; got {features!r}.")
        check_count("num_pieces", num_pieces, 1)
        boxes = [np.outer([0.0, 1.0], np.ones(len(active)))]
        while len(boxes) < num_pieces:
            boxes.sort(key=lambda box: np.diff(box, axis=0).prod())
            left, side = boxes[-1], rng.integers(len(active))
            right = left.copy()
            left[1, side] = right[0, side] = np.quantile(left[:, side], rng.uniform(0.3, 0.7))
            boxes.append(right)
        return cls(
            active,
            np.array(boxes),
            rng.permuted(np.tile(exponents, (num_pieces, 1)), axis=1),
            rng.uniform(0, 2 * np.pi, (num_pieces, NUM_OCTAVES, len(active))),
            jump * (rng.permutation(num_pieces) - (num_pieces - 1) / 2),
        )

    @property
    def mean_smoothness(self) -> float:
        """The harmonic mean of a piece's exponents."""
        return float(1 / np.mean(1 / self.smoothness[0]))

    @property
    def rate(self) -> float:
        """The best possible error falls as `n ** -rate`, up to log factors."""
        return self.mean_smoothness / (2 * self.mean_smoothness + len(self.features))

    def __call__(self, X: ArrayLike) -> np.ndarray:
        X = _in_cube(_rows(X, self.features.max() + 1)[:, self.features])
        heights = 2.0 ** (-self.mean_smoothness * np.arange(NUM_OCTAVES))
        values = np.full(len(X), np.nan)
        for piece, (low, high) in enumerate(self.boxes):
            inside = np.all((low <= X) & (high >= X), axis=1)
            frequencies = np.pi * heights[:, None] ** (-1 / self.smoothness[piece])
            waves = np.cos(X[inside, None] * frequencies + self.phases[piece]).prod(axis=2)
            values[inside] = self.levels[piece] + waves @ heights
        return values


def additive(*terms: Function) -> Function:
    """Give the sum of functions, such as `Piecewise` ones on different features."""
    return lambda X: np.sum([term(X) for term in terms], axis=0)
