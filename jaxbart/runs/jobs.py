"""One call of `fit`: where its chains start, and whether they go on from an earlier run."""

import hashlib
import json
import math
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from sklearn.exceptions import ConvergenceWarning

from jaxbart.chains.draws import ForestDraws
from jaxbart.chains.driver import Chains, Schedule, progress_bar, run_sampler
from jaxbart.chains.padding import pad_columns
from jaxbart.chains.placement import Placement
from jaxbart.chains.snapshots import Snapshot
from jaxbart.files import store
from jaxbart.files.archives import check_folder
from jaxbart.files.settings import plain_settings
from jaxbart.forest.bins import Bins
from jaxbart.forest.prior import ForestPrior
from jaxbart.forest.pytrees import list_parts
from jaxbart.forest.splitnet import SplitNet
from jaxbart.hosts import Hosts
from jaxbart.messages import warn
from jaxbart.model.gibbs import Gibbs
from jaxbart.runs.misfit import Inspector, Misfit
from jaxbart.runs.recording import PRIOR_SAMPLER, STARTS, Data, Encoder, make_sampler
from jaxbart.runs.runs import Checkpoint, Run
from jaxbart.runs.stages import Stages
from jaxbart.runs.verdict import find_faults
from jaxbart.tables.inputs import check_seed
from jaxbart.tables.schema import Schema

# Settings that may change when a run goes on, and those that only a fork may change besides.
FREE = {
    "num_draws",
    "progress",
    "record",
    "warm_start",
    "checkpoint",
    "target_error",
    "max_seconds",
}
FREE_IN_A_FORK = {"num_chains", "num_warmup", "thin", "start", "keep_forests", "random_state"}


def make_key(generator: np.random.Generator) -> jax.Array:
    """Draw a JAX key, whatever JAX's default kind of key is."""
    seed = generator.integers(2**32, size=2, dtype=np.uint32)
    return jax.random.wrap_key_data(jax.device_put(seed), impl="threefry2x32")


@dataclass(frozen=True)
class Job:
    """An estimator's `settings`, and `earlier`, the run that this one goes on from."""

    settings: dict[str, Any]
    schedule: Schedule
    recipe: dict[str, Any]
    seed: list[int]
    generator: np.random.Generator
    earlier: Checkpoint | None
    deadline: float
    placement: Placement
    may_retry: bool

    @classmethod
    def create(
        cls,
        settings: dict[str, Any],
        schedule: Schedule,
        fingerprint: dict[str, Any],
        earlier: Checkpoint | None,
        placement: Placement,
    ) -> "Job":
        """Check that `earlier`, a checkpoint and a forked run came from the same data."""
        hosts = placement.hosts
        deadline = _clock(hosts) + (settings["max_seconds"] or math.inf)
        recipe = {k: x for k, x in plain_settings(settings).items() if k not in FREE}
        recipe |= fingerprint | {"num_warmup": schedule.num_warmup}
        start, path = settings["start"], settings["checkpoint"]
        _check_hosts_agree(hosts, settings)
        # A fork or a warm start is asked to go on from the very states that the user has seen.
        is_left_to_us = settings["num_warmup"] == "auto" and deadline == math.inf
        may_retry = is_left_to_us and not earlier and start in STARTS
        if earlier:
            earlier = _prepare_to_go_on(earlier, recipe, schedule, "The earlier fit", "warm_start")
        if saved := _read_checkpoint(hosts, path):
            saved = _prepare_to_go_on(saved, recipe, schedule, f"The file {path}", "checkpoint")
            if not earlier or saved.run.snapshot.sweep > earlier.run.snapshot.sweep:
                earlier = saved

        seed = hosts.first(check_seed(settings["random_state"]).integers(2**32, size=4))
        if earlier:
            seed = np.array(earlier.run.seed)
        elif isinstance(start, Run):
            _check_fork(start, recipe, schedule)
            seed = np.random.default_rng([*seed, *start.seed]).integers(2**32, size=4)
        elif start not in STARTS:
            raise ValueError(
                "This model was forked and saved, so it can only go on, with warm_start=True. "
                'For new chains, call its fork(), or set start="roots".'
            )
        generator = np.random.default_rng(seed)
        return cls(
            settings,
            schedule,
            recipe,
            seed.tolist(),
            generator,
            earlier,
            deadline,
            placement,
            may_retry,
        )

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of chains and of draws that are asked for."""
        return self.schedule.num_chains, self.schedule.num_draws

    def draw_forests(self, prior: ForestPrior, net: SplitNet, per_draw: int = 1) -> ForestDraws:
        """Make independent draws from the prior of a forest."""
        bins, count = net.bin(np.empty((0, len(net.features)))), self.schedule.num_draws * per_draw
        return run_sampler(
            PRIOR_SAMPLER,
            make_key(self.generator),
            pad_columns((prior, bins)),
            replace(self.schedule, num_warmup=0, num_draws=count, thin=1),
            Placement.create(self.settings["device"]),
            self.settings["progress"],
        )

    def bin(self, net: SplitNet, X: np.ndarray) -> Bins:
        """Bin the training rows on the host, padded to suit the devices."""
        return self.placement.widen(net.bin(X))

    def sample(
        self,
        gibbs: Gibbs,
        model: Any,
        net: SplitNet,
        rows: np.ndarray,
        encode: Encoder,
        units: dict[str, Any] | None = None,
        num_observations: float | None = None,
        carry: Callable[[Snapshot], Snapshot] | None = None,
    ) -> Checkpoint:
        """Run the chains of `model`, tracing f at some of its `rows`. `encode` reads new rows.

        `num_observations` counts those of all hosts, if they are not one to a row. `carry` may
        turn the chains' first states into those of a later sweep, which then need no easing.
        """
        settings, num_chains = self.settings, self.schedule.num_chains
        units = {
            name: [np.asarray(x, float).tolist() for x in pair]
            for name, pair in (units or {}).items()
        }
        start, snapshot, num_groups = settings["start"], None, num_chains
        if self.earlier:
            _check_net(self.earlier.run, net)
            start, num_groups = "roots", self.earlier.run.num_groups
        elif isinstance(start, Run):
            parents = np.arange(num_chains) // (num_chains // start.shape[0])
            snapshot, num_groups = replace(start.snapshot.take(parents), sweep=0), start.num_groups
            start = "roots"

        record, keep_forests = settings["record"], bool(settings["keep_forests"])
        sampler = make_sampler(gibbs, start, keep_forests, record, units, encode)
        hosts = self.placement.hosts
        data = Data.create(model, rows, hosts, settings["start"] in STARTS and not carry)
        work = num_chains * self.schedule.num_sweeps
        inspector = Inspector.create(list_parts(Bins, model)[0], net, rows, hosts, work)
        data = data._replace(checked=inspector.rows)
        count = num_observations or hosts.sum(len(rows))
        chains = Chains(sampler, make_key(self.generator), data, num_chains, self.placement)
        if carry:
            snapshot = carry(chains.run(self.schedule, 0, progress_bar(0, False))[1])
        if self.earlier and self.earlier.run.traces:
            _check_records(self.earlier.run, chains.record_shapes()[2])

        def make_run(
            schedule: Schedule, traces: Any, records: Any, states: Any, misses: Any
        ) -> Run:
            origin = self.recipe, self.seed, num_groups, schedule.num_warmup, schedule.thin
            checks = float(count), inspector.measure(misses) if misses else Misfit()
            run = Run(*origin, units, traces, records, states, *checks, schedule.warm_from)
            return replace(run, num_columns=len(net.num_cuts))

        def save(done: Checkpoint) -> None:
            with hosts.together():
                if not hosts.index:
                    store.write(settings["checkpoint"], store.CHECKPOINT, {}, done)

        stages = Stages(
            settings["target_error"],
            self.deadline,
            None if settings["checkpoint"] is None else save,
            settings["progress"] and not hosts.index,
            partial(_clock, hosts),
            self.may_retry and not carry,
        )
        done = stages.run(chains, self.schedule, make_run, snapshot, self.earlier)
        if done.run.num_warmup < self.schedule.num_warmup:
            warn(
                f"max_seconds cut the warm-up to {done.run.num_warmup:,} sweeps.",
                ConvergenceWarning,
            )
        _warn_of_faults(done.run, settings["target_error"])
        return done


def _read_checkpoint(hosts: Hosts, path: Any) -> Checkpoint | None:
    """Give all hosts the first one's checkpoint, if it has written one."""
    content = b""
    with hosts.together():
        if path is not None and not hosts.index:
            check_folder(path)
            content = Path(path).read_bytes() if os.path.exists(path) else b""
    content = hosts.first(np.frombuffer(content, np.uint8)).tobytes()
    return store.read(path, [store.CHECKPOINT], content)[2] if content else None


def _clock(hosts: Hosts) -> float:
    return hosts.first(time.monotonic())


def _check_hosts_agree(hosts: Hosts, settings: dict[str, Any]) -> None:
    mine = plain_settings(settings) | {"checkpoint": settings["checkpoint"] is not None}
    first, *others = hosts.gather(mine)
    for other in others:
        if differences := _differences(first, other, {"progress", "random_state"}):
            raise ValueError(f"All processes need the same settings; the first has {differences}.")


def digest(schema: Schema, *arrays: np.ndarray) -> str:
    """Hash the data as the model reads it."""
    total = hashlib.sha256(
        json.dumps([[f.name, f.kind, len(f.levels)] for f in schema.features]).encode()
    )
    for array in arrays:
        for start in range(0, len(array), 2**14):  # In blocks, so that no table is copied whole.
            block = np.asarray(array[start : start + 2**14], float)
            total.update(np.where(np.isnan(block), np.nan, block + 0.0).tobytes())
    return total.hexdigest()


def _differences(old: dict[str, Any], new: dict[str, Any], ignored: set[str]) -> str:
    names = [
        name for name in sorted(old.keys() - ignored - {"weighted"}) if old[name] != new.get(name)
    ]
    return " and ".join("other data" if x == "data" else f"{x}={old[x]!r:.60}" for x in names)


def _prepare_to_go_on(
    earlier: Checkpoint, recipe: dict[str, Any], schedule: Schedule, subject: str, setting: str
) -> Checkpoint:
    run, remedy = earlier.run, f"Undo the change to go on, or change {setting} to start afresh."
    if run.recipe["model"] != recipe["model"]:
        raise ValueError(
            f"{subject} was made by {run.recipe['model']}, and this is {recipe['model']}. "
            f"Change {setting} to start afresh."
        )
    if differences := _differences(run.recipe, recipe, {"thin"}):
        raise ValueError(f"{subject} was made with {differences}. {remedy}")
    if run.num_warmup < schedule.num_warmup:  # A time limit cut it short, so finish it now.
        earlier = earlier.without_draws(num_warmup=max(schedule.num_warmup, run.snapshot.sweep))
    if schedule.thin != run.recipe["thin"]:
        if schedule.thin % run.thin:
            raise ValueError(f"{subject} can only be thinned by a multiple of {run.thin}. {remedy}")
        earlier = earlier.thinned(schedule.thin // run.thin)
    if earlier.run.shape[1] > schedule.num_draws:
        raise ValueError(
            f"{subject} has {earlier.run.shape[1]:,} draws per chain, and num_draws counts all "
            f"draws, old and new. {remedy}"
        )
    return earlier


def _check_net(run: Run, net: SplitNet) -> None:
    """Refuse trees whose columns are not those of `net`.

    The first release also cut a category in an order taken from y. A saved model holds that
    order, but a checkpoint does not.
    """
    has_orders = any(len(feature.codes) > 2 for feature in net.features)
    if run.num_columns != len(net.num_cuts) and (run.num_columns or has_orders):
        raise ValueError(
            "This checkpoint's trees cut a category in an order that it does not hold. Finish it "
            "with the release that wrote it and save the model, or change checkpoint."
        )


def _check_fork(parent: Run, recipe: dict[str, Any], schedule: Schedule) -> None:
    if differences := _differences(parent.recipe, recipe, FREE_IN_A_FORK):
        raise ValueError(f"A fork keeps the data and priors, but its parent had {differences}.")
    if schedule.num_chains % parent.shape[0]:
        raise ValueError(f"num_chains of a fork must be a multiple of {parent.shape[0]}.")


def _check_records(run: Run, new: dict[str, Any]) -> None:
    old = {name: array.shape[2:] for name, array in run.records.items()}
    if old != new:
        raise ValueError(
            f"The run so far recorded the names and shapes {old}, and record now gives {new}. "
            "Set record to the same function; a file does not hold it."
        )


def _warn_of_faults(run: Run, target: float | None) -> None:
    if faults := find_faults(run):
        warn(" ".join(["This fit is unreliable.", *map(" ".join, faults)]), ConvergenceWarning)
    if target and (error := run.error()) > target:
        message = f"The Monte Carlo error of f is {error:.0%} of its posterior sd, which misses"
        warn(f"{message} target_error. diagnostics() says what to change.", ConvergenceWarning)
