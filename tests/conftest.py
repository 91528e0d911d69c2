import gc
import os
import tempfile

import jax
import pytest

os.environ["MPLBACKEND"] = "Agg"
_cache = tempfile.TemporaryDirectory(prefix="jaxfdr-tests-")
os.environ["XDG_CACHE_HOME"] = _cache.name


@pytest.fixture(autouse=True, scope="module")
def _short_collections():
    """JAX's caches hold millions of objects, which Python's collector would otherwise keep walking."""
    yield
    gc.collect()
    gc.freeze()


def pytest_unconfigure():
    _cache.cleanup()


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def compilations():
    """A list that grows by one with each compilation."""
    events = []

    def record(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(record)
    yield events
    jax.monitoring.unregister_event_duration_listener(record)


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs the command line in this process: returns (exit code, stdout, stderr)."""
    from jaxfdr.cli import main

    monkeypatch.setattr("jaxfdr.runtime.keep_compiled_code", lambda: None)

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["jaxfdr", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code or 0, *capsys.readouterr()

    return run


@pytest.fixture(autouse=True)
def _tidy_up():
    yield
    import logging
    import sys

    logging.getLogger("jaxfdr").handlers.clear()
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")
