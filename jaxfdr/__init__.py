"""What a multiple-testing procedure costs, and how bad it can get."""

from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

if TYPE_CHECKING:
    from jaxfdr.api import *  # noqa: F403
    from jaxfdr.selection.estimator import StreamingRegressor as StreamingRegressor


def __getattr__(name: str) -> Any:
    # JAX loads on first use, so that `jaxfdr --help` never waits for it.
    from importlib import import_module
    from importlib.util import find_spec

    if name == "StreamingRegressor":  # not in __all__, as it needs scikit-learn
        return import_module("jaxfdr.selection.estimator").StreamingRegressor
    if name in ("__all__", "plots") or not (name.startswith("_") or find_spec(f"{__name__}.{name}")):
        public = {key: value for key, value in vars(import_module("jaxfdr.api")).items() if key[0] != "_"}
        globals().update(public, __all__=sorted(public))
        if name in globals():
            return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __getattr__("__all__")
