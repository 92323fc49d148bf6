"""Where chains run: on one device, or on a mesh that parts the chains, the rows, or both."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxbart.forest import bins
from jaxbart.forest.arguments import check_choice, check_count
from jaxbart.forest.bins import ROWS, Bins, ByRow, padded_size
from jaxbart.forest.bitsets import to_planes
from jaxbart.forest.pytrees import map_parts
from jaxbart.hosts import ALONE, Hosts

CHAINS = "chains"
SHARED, BY_CHAIN = PartitionSpec(), PartitionSpec(CHAINS)
# Each device keeps its own copy of its chains' states, with the fit at its own rows.
BY_DEVICE = PartitionSpec((ROWS, CHAINS))


def name_device(device: Any) -> str:
    """Give the name that `find_device` reads."""
    return f"{device.platform}:{jax.local_devices(backend=device.platform).index(device)}"


def find_device(name: Any) -> Any:
    """Give this process's device from a name such as "gpu" or "gpu:1"; by default JAX's own."""
    name = (
        jax.config.values["jax_default_device"] or jax.default_backend() if name is None else name
    )
    if isinstance(name, jax.Device):
        return name
    try:
        platform, _, number = name.partition(":")
        return dict(enumerate(jax.local_devices(backend=platform or "?")))[int(number or 0)]
    except (AttributeError, KeyError, RuntimeError, ValueError):
        names = ", ".join(repr(name_device(device)) for device in jax.local_devices())
        raise ValueError(f'device must be "cpu" or one of {names}; got {name!r}.') from None


def is_key(array: Any) -> bool:
    """Say whether `array` holds typed random keys."""
    return jax.dtypes.issubdtype(jax.typeof(array).dtype, jax.dtypes.prng_key)


def to_device(arrays: Any, name: Any) -> Any:
    """Move a pytree now, even under `jit`. Unless a device is named, JAX may move it again."""
    with jax.ensure_compile_time_eval():
        return jax.device_put(arrays, None if name is None else find_device(name))


@dataclass(frozen=True)
class Placement:
    """A `(chains, rows)` mesh, whose rows are dealt evenly to the `hosts` in order."""

    mesh: Mesh
    accelerated: bool
    hosts: Hosts = ALONE

    @classmethod
    def create(cls, device: Any = None, shards: Mapping[str, int] | None = None) -> "Placement":
        """Check a user's settings. Each host uses its devices from `device` on."""
        first, hosts, devices = find_device(device), ALONE, []
        if not isinstance(shards, Mapping | None):
            raise ValueError(f'shards must be like {{"chains": 2, "rows": 4}}; got {shards!r}.')
        for axis, size in (shards or {}).items():
            check_choice("An axis of shards", axis, (CHAINS, ROWS))
            check_count(f"shards[{axis!r}]", size, 1)
        sizes = {CHAINS: 1, ROWS: 1, **(shards or {})}
        if sizes[ROWS] > 1:
            hosts = Hosts(jax.process_index(), jax.process_count())
        if sizes[ROWS] % hosts.count:
            raise ValueError(f"shards['rows'] must be a multiple of the {hosts.count} processes.")
        count = sizes[CHAINS] * sizes[ROWS] // hosts.count
        start = jax.local_devices(backend=first.platform).index(first)
        for process in range(hosts.count) if hosts.count > 1 else [jax.process_index()]:
            devices.append(jax.local_devices(process, first.platform)[start : start + count])
            if len(devices[-1]) < count:
                raise ValueError(
                    f"shards={shards} needs {count} devices from {name_device(first)!r} on in "
                    f"each process, and process {process} has {len(devices[-1])}."
                )
        mesh = Mesh(np.reshape(devices, (-1, sizes[CHAINS])).T, (CHAINS, ROWS))
        return cls(mesh, bins.is_accelerator(first), hosts)

    @property
    def is_sharded(self) -> bool:
        """Whether there are several devices."""
        return self.mesh.size > 1

    @property
    def vectorised(self) -> bool:
        """Whether one program runs all chains. Otherwise each has a thread."""
        return self.accelerated or self.is_sharded

    @property
    def shards_per_host(self) -> int:
        """The number of parts that this host's rows are cut into."""
        return self.mesh.shape[ROWS] // self.hosts.count

    def widen(self, bins: Bins) -> Bins:
        """Pad this host's `bins` to whole shards, which have one size on all hosts."""
        most = int(self.hosts.max(bins.num_rows))
        spare = self.shards_per_host * padded_size(-(-most // self.shards_per_host)) - bins.width
        if spare:
            codes = np.pad(bins.codes[:, : bins.width + spare], [(0, 0), (0, max(spare, 0))])
            bins = replace(bins, codes=codes)
        return replace(bins, num_shards=self.mesh.shape[ROWS], local_shards=self.shards_per_host)

    def put(self, data: Any) -> Any:
        """Move a model's data to the devices. With shards of rows, its bins come from `widen`."""

        def shape(part: Bins) -> Bins:
            if self.accelerated and part.planes is None:
                part = replace(part, planes=to_planes(np.asarray(part.codes)))
            return replace(part, num_rows=part.num_rows // self.shards_per_host)

        data = map_parts(Bins, shape, data)
        return self._put(data, specs_of(data))

    def put_chains(self, arrays: Any) -> Any:
        """Move a pytree whose leading axis, if there are shards, runs over the chains."""
        return self._put(arrays, jax.tree.map(lambda _: BY_CHAIN, arrays))

    def _put(self, arrays: Any, specs: Any) -> Any:
        if self.is_sharded:
            return jax.tree.map(self._put_array, arrays, specs)
        return jax.device_put(arrays, self.mesh.devices.item())

    def _put_array(self, array: Any, spec: PartitionSpec) -> jax.Array:
        if is_key(array):
            words = self._put_array(jax.random.key_data(array), spec)
            return jax.random.wrap_key_data(words, impl=jax.random.key_impl(array))
        sharding = NamedSharding(self.mesh, spec)
        return jax.make_array_from_process_local_data(sharding, np.asarray(array))

    def fetch(self, arrays: Any) -> Any:
        """Copy a pytree to the host, with the parts that other hosts hold."""
        if self.hosts.count == 1:
            return jax.device_get(arrays)
        return process_allgather(arrays, tiled=True)


def specs_of(data: Any) -> Any:
    """Shard the last axis of the dataclass fields that are `ByRow`, and share all else.

    A dataclass that says `is_shared` is copied whole, whatever it holds.
    """

    def by_row(array: Any) -> PartitionSpec:
        return PartitionSpec(*[None] * (array.ndim - 1), ROWS) if np.ndim(array) else SHARED

    def of_part(part: Any) -> Any:
        if not is_dataclass(part) or isinstance(part, type):
            return SHARED
        if getattr(part, "is_shared", False):
            return jax.tree.map(lambda _: SHARED, part)
        changes = {
            field.name: jax.tree.map(by_row, value) if field.type == ByRow else specs_of(value)
            for field in fields(part)
            for value in [getattr(part, field.name)]
            if not field.metadata.get("static")
        }
        return replace(part, **changes)

    def has_rows(part: Any) -> bool:
        is_shared = getattr(part, "is_shared", False)
        return is_shared or (is_dataclass(part) and any(x.type == ByRow for x in fields(part)))

    return jax.tree.map(of_part, data, is_leaf=has_rows)


def on_mesh(
    function: Callable[..., Any], mesh: Mesh | None, in_specs: tuple[Any, ...], out_specs: Any
) -> Callable[..., Any]:
    """Let each device run `function(data, *rest)` on its own shards, if there is a `mesh`."""

    def run(data: Any, *rest: Any) -> Any:
        specs = {"in_specs": (specs_of(data), *in_specs), "out_specs": out_specs}
        return jax.shard_map(function, mesh=mesh, check_vma=False, **specs)(data, *rest)

    return function if mesh is None else run
