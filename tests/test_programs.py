"""A long process holds a bounded number of compiled programs."""

import ast
import re
from functools import lru_cache
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbart
from jaxbart import BARTRegressor, programs

MAPS = Path("/proc/self/maps")
needs_maps = pytest.mark.skipif(not MAPS.exists(), reason="Only Linux lists its memory maps.")


def count_maps():
    return len(MAPS.read_text().splitlines())


@needs_maps
def test_a_search_over_settings_stops_gaining_memory_maps(monkeypatch):
    for large, size in (True, 1), (False, 4):
        monkeypatch.setitem(programs._SHELVES, large, lru_cache(size)(programs._new_slot))
    X, counts = np.random.default_rng(0).random((50, 2)), [count_maps()]
    lengths = {"num_chains": 1, "num_warmup": 0, "num_draws": 5, "progress": False}

    for num_trees in 21, 22, 23:
        model = BARTRegressor(num_trees=num_trees, max_depth=2, k=2, sparse=False, **lengths)
        model.fit(X, X[:, 0]).predict_interval(X)
        counts.append(count_maps())

    assert counts[1] - counts[0] > 200
    assert counts[3] - counts[1] < (counts[1] - counts[0]) / 2


@needs_maps
def test_a_function_of_ever_new_shapes_stops_gaining_memory_maps(monkeypatch):
    monkeypatch.setitem(programs._SHELVES, False, lru_cache(3)(programs._new_slot))
    sine, counts = programs.compiled(lambda x: jnp.sin(x)), []

    for size in range(1, 30):
        np.testing.assert_allclose(sine(np.ones(size)), np.sin(1), rtol=1e-6)
        counts.append(count_maps())

    assert counts[-1] - counts[9] < 20


def test_a_kept_program_is_used_again_and_serves_under_jit(compilations):
    power = programs.compiled(lambda exponent, x: x**exponent, num_static=1)
    x = np.float32([2, 3])
    power(2, x), power(3, x)
    compilations.clear()

    assert [power(2, x).tolist(), power(3, x + 1).tolist()] == [[4, 9], [27, 64]]
    assert not compilations
    assert jax.grad(lambda x: power(3, x))(2.0) == 12


def test_no_module_keeps_programs_of_its_own():
    for path in Path(jaxbart.__file__).parent.rglob("*.py"):
        for node in ast.walk(module := ast.parse(path.read_text())):
            lasting = getattr(node, "decorator_list", [])
            if node in module.body and isinstance(node, ast.Assign):
                lasting = [node.value]
            assert not any(re.search(r"\bjit\b(?!')", ast.unparse(part)) for part in lasting), path
