"""Streams on tests that depend on the earlier decisions, one replicate at a time."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxfdr.core.metrics import is_null
from jaxfdr.models.evidence import InteractiveModel
from jaxfdr.montecarlo.dense import map_family
from jaxfdr.montecarlo.tally import Scorer
from jaxfdr.numerics.draws import Draws
from jaxfdr.procedures.base import Stream
from jaxfdr.procedures.decide import until_rejection


def run_interactive(
    model: InteractiveModel, n: int, families: Sequence[Stream], draws: Draws, scorer: Scorer
) -> list[dict[str, Array]]:
    """The totals of each family of streams."""

    def one_replicate(replicate: tuple[Array, Any]) -> list[dict[str, Array]]:
        effects, drawn = replicate
        first = model.first_state(effects, drawn, draws)

        def totals(stream: Stream) -> dict[str, Array]:
            def reject_next(carry: Any) -> Any:
                start, rejected, state, evidence = carry
                state, end, found, _ = until_rejection(
                    stream, state, model.pvalues(evidence, stream.sides), start, n
                )
                return end, rejected.at[end - 1].set(found), state, model.after(evidence, end - 1, found)

            start = jnp.int64(0), jnp.zeros(n, bool), stream.init(), first
            _, rejected, _, last = lax.while_loop(lambda carry: carry[0] < n, reject_next, start)
            null = is_null(effects, stream.sides)
            terms = {"rejections": rejected, "false_rejections": rejected & null, "non_nulls": ~null}
            terms |= {"loss": model.loss(last), "oracle_loss": scorer.scoring.oracle_loss_of(effects)}
            return {name: terms[name].sum(dtype=float) for name in scorer.counted}

        return [map_family(totals, family) for family in families]

    # A core takes one replicate at a time, so none waits for another's loop. A GPU takes them all.
    replicates = model.replicates(draws, n)
    at_once = scorer.layout.on_accelerator
    found = jax.vmap(one_replicate)(replicates) if at_once else lax.map(one_replicate, replicates)
    return jax.tree.map(jnp.transpose, found)
