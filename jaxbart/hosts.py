"""Sums and order statistics over the rows of several processes, each of which holds its own.

All hosts must make the same calls in the same order, and all get the same results.
"""

import base64
import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import Any, TypeVar

import numpy as np
from jax.experimental.multihost_utils import process_allgather

Value = TypeVar("Value")

DIGIT_BITS = 4  # The bits of an order statistic that one exchange settles.
SIGN = np.uint64(2**63)
ARRAY, OBJECTS = "\0array", "\0objects"  # Mark an array in a message. No column has such a name.


def encode(value: Any) -> bytes:
    """Write a message as JSON, with arrays in NumPy's own format. Tuples become lists."""

    def of_array(array: Any) -> dict[str, Any]:
        if not isinstance(array, np.ndarray | np.generic):
            raise TypeError(f"Hosts exchange only arrays and JSON; got {array!r:.80}.")
        if array.dtype == object:
            return {OBJECTS: array.tolist()}
        np.save(file := io.BytesIO(), array, allow_pickle=False)
        return {ARRAY: base64.b64encode(file.getvalue()).decode()}

    return json.dumps(value, default=of_array).encode()


def decode(message: bytes) -> Any:
    """Undo `encode`. Unlike a pickle, a message cannot run code."""

    def to_array(parts: dict[str, Any]) -> Any:
        if ARRAY in parts:
            file = io.BytesIO(base64.b64decode(parts[ARRAY]))
            return np.lib.format.read_array(file, allow_pickle=False)[()]
        return np.array(parts[OBJECTS], object) if OBJECTS in parts else parts

    return json.loads(message, object_hook=to_array)


@dataclass(frozen=True)
class Hosts:
    """This is process `index` of the `count` that share a fit."""

    index: int = 0
    count: int = 1

    def gather(self, value: Value) -> list[Value]:
        """List each host's `value`, which holds JSON's types and NumPy arrays."""
        if self.count == 1:
            return [value]
        message = np.frombuffer(encode(value), np.uint8)
        size = 2 ** int(process_allgather(np.int32(len(message).bit_length())).max())
        padded = np.pad(message, (0, size - len(message)), constant_values=ord(" "))
        return [decode(message.tobytes()) for message in process_allgather(padded)]

    def first(self, value: Value) -> Value:
        """Give the first host's `value`."""
        return self.gather(value if self.index == 0 else None)[0]  # type: ignore[return-value]

    def sum(self, value: Any) -> Any:
        """Add the hosts' arrays."""
        return reduce(np.add, self.gather(value))

    def min(self, value: Any) -> Any:
        """Give the elementwise least of the hosts' arrays."""
        return reduce(np.minimum, self.gather(value))

    def max(self, value: Any) -> Any:
        """Give the elementwise greatest of the hosts' arrays."""
        return reduce(np.maximum, self.gather(value))

    def spread(self, values: np.ndarray) -> float:
        """Give the range of all hosts' `values`."""
        return float(self.max(values.max()) - self.min(values.min()))

    def mean(self, values: np.ndarray, weights: np.ndarray | None = None) -> float:
        """Give the mean of all hosts' `values`."""
        weights = np.ones(len(values)) if weights is None else weights
        return float(self.sum(np.sum(weights * values)) / self.sum(weights.sum()))

    def union(self, values: np.ndarray) -> np.ndarray:
        """Sort the distinct values of all hosts."""
        return np.unique(np.concatenate(self.gather(np.unique(values))))

    def at_ranks(self, ordered: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        """Index the merger of the hosts' sorted floats, by counting those below trial values."""
        if self.count == 1:
            return ordered[ranks]
        bits = (ordered + 0.0).view(np.uint64)
        keys, found = np.where(bits < SIGN, bits | SIGN, ~bits), np.zeros(len(ranks), np.uint64)
        for shift in range(64 - DIGIT_BITS, -1, -DIGIT_BITS):
            trials = found + (np.arange(2**DIGIT_BITS, dtype=np.uint64) << shift)[:, None]
            found = np.where(self.sum(np.searchsorted(keys, trials)) <= ranks, trials, 0).max(0)
        return np.where(found < SIGN, ~found, found ^ SIGN).view(float)

    @contextmanager
    def together(self) -> Iterator[None]:
        """Let every host fail if one does, in code that exchanges nothing."""
        try:
            yield
        except Exception as error:
            self.gather(repr(error))
            raise
        for index, failure in enumerate(self.gather(None)):
            if failure:
                raise RuntimeError(f"Process {index} failed: {failure}")


ALONE = Hosts()
