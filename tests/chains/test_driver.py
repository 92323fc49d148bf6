import _thread
import signal
import sys
import threading
import time
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxbart import Forest, run_chains
from jaxbart.chains import chunks, driver
from jaxbart.chains.chunks import Sampler
from jaxbart.chains.driver import Chains, Schedule, progress_bar, run_sampler
from jaxbart.chains.placement import Placement

PLACES = [replace(Placement.create(), accelerated=x) for x in (False, True)]
KEY = jax.random.key(0)
WALK = Sampler(
    init=lambda key, data: {"sweep": jnp.int32(0), "sum": jnp.int32(0)},
    step=lambda key, state, data: {
        "sweep": state["sweep"] + 1,
        "sum": state["sum"] + jax.random.randint(key, (), 0, data),
    },
    record=lambda state, data: state,
)


def test_the_right_sweeps_are_kept_and_chains_differ():
    trace = run_sampler(WALK, KEY, 1000, Schedule(5, 7, 11, 3), PLACES[False])

    np.testing.assert_array_equal(trace["sweep"], [7 + 3 * np.arange(1, 12)] * 5)
    assert len(set(trace["sum"][:, -1])) == 5


@pytest.mark.parametrize(("cores", "vectorised"), [(1, False), (3, False), (16, False), (2, True)])
def test_draws_depend_on_neither_threads_nor_chunks(monkeypatch, cores, vectorised):
    schedule = Schedule(5, 7, 11, 3)
    expected = run_sampler(WALK, KEY, 1000, schedule, PLACES[False])
    monkeypatch.setattr(driver.joblib, "cpu_count", lambda: cores)
    monkeypatch.setattr(driver, "CHUNK_SECONDS", 0)
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 24)

    trace = run_sampler(
        WALK._replace(record=lambda s, _: s), KEY, 1000, schedule, PLACES[vectorised]
    )

    np.testing.assert_array_equal(trace["sum"], expected["sum"])


@pytest.mark.parametrize("vectorised", [False, True])
@pytest.mark.parametrize("stop", [3, 50, 77, 100, 131])
def test_a_run_in_two_stages_is_the_whole_run(vectorised, stop):
    schedule, bar = Schedule(3, 37, 20, 7), progress_bar(1, False)
    chains = Chains(WALK, KEY, 1000, 3, PLACES[vectorised])

    first, snapshot, _ = chains.run(schedule, stop, bar)
    second, *_ = chains.run(schedule, schedule.num_sweeps, bar, snapshot, schedule.draws_by(stop))

    whole = run_sampler(WALK, KEY, 1000, schedule, PLACES[False])["sum"]
    np.testing.assert_array_equal(np.hstack([x["sum"] for x in (first, second) if x]), whole)


@pytest.mark.parametrize("vectorised", [False, True])
def test_a_forest_that_outgrows_its_record_is_kept_whole(vectorised):
    def full_tree(state, _):
        slots = jnp.arange(2**13)[:, None]
        cut = (slots >= 1) & (slots < 2 ** state["sweep"])
        return Forest(0 * slots, cut.astype(jnp.uint8), jnp.ones((2**14, 1)))

    sampler = WALK._replace(record=full_tree)
    forests = run_sampler(sampler, KEY, 2, Schedule(2, 8, 5, 1), PLACES[vectorised])

    np.testing.assert_array_equal(forests.num_splits, np.tile(2 ** np.arange(9, 14) - 1, 2))
    assert forests.value.sum() == (forests.num_splits + 1).sum()


def test_chains_run_at_the_same_time(monkeypatch):
    monkeypatch.setattr(driver.joblib, "cpu_count", lambda: 3)
    meeting, advance = threading.Barrier(3, timeout=60), driver._Batch.advance

    def meet_and_advance(batch, *arguments):
        if batch.sweep == 0:
            meeting.wait()
        return advance(batch, *arguments)

    monkeypatch.setattr(driver._Batch, "advance", meet_and_advance)
    assert run_sampler(WALK, KEY, 2, Schedule(3, 0, 4, 1), PLACES[False])["sum"].shape == (3, 4)


def test_a_long_run_shows_progress_and_stops_on_an_interrupt(monkeypatch, capsys):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    monkeypatch.setattr(driver, "PROGRESS_DELAY", 0.01)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    advance, calls = driver._Batch.advance, []

    def interrupt_soon(batch, *arguments):
        calls.append(batch.sweep)
        time.sleep(0.05)
        if len(calls) == 10:
            _thread.interrupt_main()
        return advance(batch, *arguments)

    monkeypatch.setattr(driver._Batch, "advance", interrupt_soon)
    with pytest.raises(KeyboardInterrupt):
        run_sampler(WALK, KEY, 2, Schedule(2, 10**9 - 1, 1, 1), PLACES[False], progress=True)

    assert len(calls) < 15
    assert "sweep/s" in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_an_interrupt_that_lands_in_a_finaliser_still_stops_the_run():
    signal.signal(signal.SIGINT, signal.default_int_handler)

    class Finalised:
        def __del__(self):
            signal.raise_signal(signal.SIGINT)

    bar = progress_bar(1, False)
    bar.update = lambda _: Finalised()
    with pytest.raises(KeyboardInterrupt):
        Chains(WALK, KEY, 2, 2, PLACES[False]).run_once(Schedule(2, 10, 1, 1), bar)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_bar_in_a_log_is_written_rarely(monkeypatch, capsys):
    monkeypatch.setattr(driver, "PROGRESS_DELAY", 0)
    monkeypatch.setattr(driver, "LOGGED_SECONDS", 0.4)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    clock = [0.0]
    monkeypatch.setattr("tqdm.std.time", lambda: clock[0])

    with progress_bar(100, True) as bar:
        for _ in range(100):
            clock[0] += 0.01
            bar.update()

    assert capsys.readouterr().err.count("sweep/s") == 2


@pytest.mark.parametrize("kind", ["threefry2x32", "rbg"])
def test_a_typed_key_in_the_state_is_kept(kind):
    def step(key, state, data):
        return jax.random.fold_in(state, 1)

    first, lengths = jax.random.key(7, impl=kind), {"num_warmup": 0, "num_draws": 2, "thin": 1}
    kept = run_chains(KEY, lambda key, data: data, step, first, num_chains=3, **lengths)

    assert kept.shape == (3, 2)
    assert (kept[:, 1] == step(KEY, step(KEY, first, None), None)).all()


@pytest.mark.parametrize("shards", [None, {"chains": 2}])
def test_chains_ignore_the_caller_s_mesh(shards):
    schedule, placement = Schedule(2, 7, 3, 1), Placement.create(shards=shards)
    with jax.set_mesh(jax.make_mesh((4,), ("batch",))):
        trace = run_sampler(WALK, KEY, 1000, schedule, placement)

    expected = run_sampler(WALK, KEY, 1000, schedule, PLACES[False])
    np.testing.assert_array_equal(trace["sum"], expected["sum"])


def test_chains_run_under_strict_promotion():
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        kept = run_chains(KEY, lambda key, data: data, lambda key, x, data: x + data, 1, thin=1)
    np.testing.assert_array_equal(kept[0, :2], [1002, 1003])
