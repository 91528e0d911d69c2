"""Compiles simulations for an H100, without one, and counts what a chunk moves, launches and waits for.

It needs JAX's CUDA plugin, but no driver:

    pip install "jax[cuda13]==0.11.2"
    JAX_PLATFORMS=cpu python -m scripts.gpu_traffic [words from a case's name]

Each case is compiled with the fused layout and without. A pass is a turn of a loop that the host must watch.
Fetching the chunk's summary is one wait more.
"""

import sys
from types import SimpleNamespace
from unittest import mock

import jax
import numpy as np
from jax.experimental.topologies import get_topology_desc

import jaxfdr as jf
from jaxfdr import planner
from jaxfdr.core.metrics import Scoring
from jaxfdr.montecarlo import layout
from jaxfdr.numerics.draws import key_for
from scripts import hlo_traffic

H100 = """
gpu_device_info {
  threads_per_block_limit: 1024 threads_per_warp: 32 threads_per_core_limit: 2048
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448 shared_memory_per_core: 233472
  core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  memory_bandwidth: 3352320000000 l2_cache_size: 52428800 device_memory_size: 84978434048
  registers_per_core_limit: 65536 registers_per_block_limit: 65536
  cuda_compute_capability { major: 9 }
}
platform_name: "CUDA"
dnn_version_info { major: 9 minor: 10 }
device_description_str: "NVIDIA H100 80GB HBM3"
"""
# JAX takes three quarters of a card's memory.
CARD = SimpleNamespace(platform="gpu", memory_stats=lambda: {"bytes_limit": 60 << 30})
UNIVERSAL = jf.AlphaInvesting(jf.Universal(), w0=0.5, omega=0.5)


def distinct(n):
    return jf.Means(np.linspace(0, 3, n))


def cases():
    for n in (10, 100, 1000, 10**6):
        yield f"BH, {n:,} distinct means", distinct(n), jf.BH(0.1)
    yield "Holm, 1,000 distinct means", distinct(1000), jf.Holm()
    yield "BH, 1,000 random means", jf.TwoPoint(1000, 0.1, 3), jf.BH(0.1)
    for n in (100, 1000, 10**6):
        yield f"Universal stream, {n:,} distinct means", distinct(n), UNIVERSAL
        yield f"Universal stream, {n:,} random means", jf.TwoPoint(n, 0.1, 3), UNIVERSAL
    yield "LORD, 1,000 random means", jf.TwoPoint(1000, 0.1, 3), jf.LORD()


def counts(model, procedure, device, fuses):
    """A chunk's bytes a test, launches and waits, as text."""
    with (
        mock.patch.object(planner, "current_device", lambda: CARD),
        mock.patch.object(layout, "_FUSES", fuses),
    ):
        plan = planner.plan_simulation(model, [procedure], Scoring(), 10**7, "dense", controls=True)
    compiled = jax.jit(plan.kernel, out_shardings=jax.sharding.SingleDeviceSharding(device))
    text = compiled.lower(plan.job, key_for(0, 0), np.int64(0), np.int64(1)).compile().as_text()
    module = hlo_traffic.parse(text)
    fixed, with_a_pass = (hlo_traffic.traffic(module, module["ENTRY"], turns) for turns in (0, 1))
    for name, scale, form in (
        ("bytes", plan.chunk_size * model.n, ".1f"),
        ("launches", 1, ",.0f"),
        ("waits", 1, ".0f"),
    ):
        more = (with_a_pass[name] - fixed[name]) / scale
        yield format(fixed[name] / scale, form) + (f" + {more:{form}} a pass" if more else "")


def main():
    device = get_topology_desc("h100", "cuda", target_config=H100, topology="1x1x1").devices[0]
    print(
        f"JAX {jax.__version__}\n\n| Case | Fused | Bytes a test | Launches | Waits |\n|---|---|---|---|---|"
    )
    with jax.enable_x64(True):
        for name, model, procedure in cases():
            for fuses in (False, True) if " ".join(sys.argv[1:]) in name else ():
                row = name, "yes" if fuses else "no", *counts(model, procedure, device, fuses)
                print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
