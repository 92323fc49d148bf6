import os
import tempfile

import jax
import pytest

jax.config.update("jax_num_cpu_devices", 4)

# Compiling is most of the tests' time, and this saves a fifth of it.
os.environ["XLA_FLAGS"] = f"--xla_backend_optimization_level=1 {os.environ.get('XLA_FLAGS', '')}"

if jax.__version_info__ < (0, 11):  # Its older emitters compile in half the time.
    os.environ["XLA_FLAGS"] += " --xla_cpu_use_fusion_emitters=false"

# The workers, and the processes that tests start, inherit one cache. A size turns on its lock.
if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    CACHE = tempfile.TemporaryDirectory()
    os.environ["JAX_COMPILATION_CACHE_DIR"] = CACHE.name
    os.environ["JAX_COMPILATION_CACHE_MAX_SIZE"] = str(2**32)
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.3"


def pytest_addoption(parser):
    parser.addoption("--accelerated", action="store_true", help="shape all work as for a GPU")


@pytest.fixture
def accelerated_shape(monkeypatch):
    """Give the CPU the programs that an accelerator gets."""
    monkeypatch.setattr("jaxbart.forest.bins.is_accelerator", lambda device=None: True)


@pytest.fixture
def compilations():
    events = []

    def note(event, *_, **__):
        if event.endswith("backend_compile_duration"):
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(note)
    yield events
    jax.monitoring.unregister_event_duration_listener(note)


def pytest_configure(config):
    if config.getoption("accelerated"):
        pytest.MonkeyPatch().setattr("jaxbart.forest.bins.is_accelerator", lambda device=None: True)
