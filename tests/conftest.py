import gc
import os
import tempfile

import jax
import pytest

from jaxfdr.numerics.runtime import keep_compiled_code

os.environ["MPLBACKEND"] = "Agg"
jax.config.update("jax_numpy_rank_promotion", "raise")


def pytest_configure(config):
    """Compiling is most of the suite's time, so the workers and their commands share one fresh cache."""
    if not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory(prefix="jaxfdr-tests-")
        config.add_cleanup(folder.cleanup)
        os.environ["XDG_CACHE_HOME"] = folder.name
    # A worker that meets an entry half written by another compiles it again.
    config.addinivalue_line("filterwarnings", "ignore:Error reading persistent compilation cache")
    keep_compiled_code()


@pytest.fixture(autouse=True, scope="module")
def _short_collections():
    """JAX's caches hold millions of objects, and enough compiled code to use up Linux's memory maps."""
    yield
    jax.clear_caches()
    gc.collect()
    gc.freeze()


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

    monkeypatch.setattr("jaxfdr.numerics.runtime.keep_compiled_code", lambda: None)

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
