"""How work reaches the device: compiler settings, the cores, and the cache of compiled code."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np

# One host thread per core runs cache-sized chunks, and XLA's own threads would fight them.
_CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_cpu_multi_thread_eigen": False,
}
_NVIDIA_DRIVER = Path("/dev/nvidiactl")


def current_device() -> Any:
    """The device on which a new array lands."""
    return local_devices()[0]


def local_devices() -> list[Any]:
    """The devices that a simulation uses: all of this process's, unless `jax.default_device` names one."""
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    return [chosen] if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)


def core_count() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def describe_device() -> str:
    """The device in use, for people."""
    device = current_device()
    if device.platform != "cpu":
        return f"{len(local_devices())} × {device.device_kind} (JAX {jax.__version__})"
    return f"CPU, {core_count()} core{'s' * (core_count() > 1)} (JAX {jax.__version__})"


def unused_gpu_advice() -> str | None:
    """What to do if this machine has an NVIDIA GPU that JAX does not use, unasked."""
    asked = jax.config.jax_platforms or "CUDA_VISIBLE_DEVICES" in os.environ  # type: ignore[attr-defined]
    if asked or jax.default_backend() != "cpu" or not _NVIDIA_DRIVER.exists():
        return None
    return (
        'This machine has an NVIDIA GPU, but JAX runs on the CPU; to use it, pip install "jax[cuda13]", '
        'or "jax[cuda12]" for a V100 or a driver older than 580.'
    )


def tuned_jit(function: Callable[..., Any], static: tuple[int, ...] = ()) -> Callable[..., Any]:
    """`jax.jit` with this project's compiler settings. JAX takes them on an outermost call only."""
    on_cpu = jax.jit(function, static_argnums=static, compiler_options=_CPU_OPTIONS)
    elsewhere = jax.jit(function, static_argnums=static)

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        return (on_cpu if current_device().platform == "cpu" else elsewhere)(*arguments)

    return call


def on_every_core(function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    """Maps `function` over `items` in float64, from one thread per core."""
    # The caller's own setting, even if that is none: any other would compile everything a second time.
    device = jax.config.jax_default_device  # type: ignore[attr-defined]

    def run(item: Any) -> Any:
        with in_float64(device):
            return function(item)

    pool = ThreadPoolExecutor(core_count())
    try:
        return list(pool.map(run, items))
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def in_float64(device: Any) -> Iterator[None]:
    """The settings that work needs in a new thread, which inherits none."""
    with jax.enable_x64(True), jax.default_device(device):
        yield


def sequential_float64() -> AbstractContextManager[None]:
    """The settings for work on one sequence: float64 on the CPU, as a GPU would launch a kernel per test."""
    try:
        device = jax.local_devices(backend="cpu")[0]
    except RuntimeError:  # JAX_PLATFORMS leaves the CPU out
        device = current_device()
    return in_float64(device)


def keep_freed_memory() -> None:
    """Lets blocks reuse each other's memory. Fresh pages for each would double the time.

    glibc holds on to twice the largest allocation, up to 32 MiB, that it has seen freed.
    """
    np.empty(31 << 20, np.uint8)


def keep_compiled_code() -> None:
    """Turns on JAX's cache of compiled code on disk, for this process."""
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jaxfdr"
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError:
            return  # a read-only home, as on many clusters, only costs compile time
        jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
