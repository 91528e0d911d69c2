"""Traces a convex set by its tangents: their points of contact lie in it, and their lines enclose it."""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxfdr.analytic.adversary import Adversary, Extreme
from jaxfdr.numerics.runtime import on_every_core

MOST_TANGENTS = 2000
_ROUNDING = 1e-7


class Tangent(NamedTuple):
    """The furthest point along the normal at `angle`, the error in that reach, and whether it is tolerable.

    `size` is the grid that gave it, and `slide` is how far the point may be off along the line: 0 once
    it has converged. A tangent that is no `vertex` serves the outer polygon alone.
    """

    angle: float
    point: np.ndarray
    error: float
    met: bool
    size: int
    slide: float
    vertex: bool = True

    @property
    def normal(self) -> np.ndarray:
        return _normal(self.angle)


def _normal(angle: float) -> np.ndarray:
    # Rounded, so that a normal along an axis has an exact 0.
    return np.array([math.cos(angle), math.sin(angle)]).round(15)


def _scale(normal: np.ndarray, point: np.ndarray) -> float:
    """How far a line moves when 1 + X and 1 + Y each change by their own size: fine near the origin."""
    return float(np.abs(normal) @ (1 + np.abs(point)))


def _chord_angle(first: Tangent, second: Tangent) -> float:
    """The angle of the chord's outward normal, counted on from that of `first`."""
    run, rise = second.point - first.point
    return first.angle + (math.atan2(-run, rise) - first.angle) % math.tau


def _may_bulge(first: Tangent, second: Tangent) -> bool:
    """A chord whose normal is not between its ends' is a straight edge or a corner, up to rounding."""
    return first.angle + _ROUNDING < _chord_angle(first, second) < second.angle - _ROUNDING


def _chords(tangents: list[Tangent]) -> list[tuple[Tangent, Tangent]]:
    """Each vertex with the next one anticlockwise."""
    vertices = sorted((each for each in tangents if each.vertex), key=lambda each: each.angle)
    first_again = vertices[0]._replace(angle=vertices[0].angle + math.tau)
    return list(itertools.pairwise([*vertices, first_again]))


def _ends(first: Tangent, second: Tangent) -> tuple[float, ...]:
    return *first.point, *second.point


def _doubtful(tangents: list[Tangent], tolerance: float) -> dict[int, float]:
    """The vertices that may have slid out of the set, each with a slide that would be safe.

    The faster a chord leaves a vertex's line, the less that is.
    """
    safe: dict[tuple[float, ...], float] = {}
    for first, second in _chords(tangents):
        chord = _normal(_chord_angle(first, second))
        for end in (first, second):
            drift = end.slide * abs(chord @ _normal(end.angle + math.pi / 2))
            allowed = tolerance * _scale(chord, end.point)
            if drift > allowed:
                safe[*end.point] = min(end.slide * allowed / drift / 2, safe.get((*end.point,), math.inf))
    return {k: safe[*each.point] for k, each in enumerate(tangents) if each.slide and (*each.point,) in safe}


def slide_of(point: np.ndarray, errors: np.ndarray, tolerance: float) -> float:
    """How far a point may be off along its line: 0 if both coordinates are within the tolerance."""
    return 0 if np.all(errors <= tolerance * (1 + np.abs(point))) else math.hypot(*errors)


def find_tangents(
    adversary: Adversary,
    tolerance: float,
    landing: Callable[[Tangent, float], Tangent],
    report: Callable[[float], None],
) -> list[Tangent]:
    """Probes along the normal of each chord, until the set reaches no further than the tolerance past any.

    Along an almost straight edge many processes tie. A probe there finds the right line, but its point
    can slide along that line, even out of the set. So a probe that does not pass its chord is a vertex
    only if its point has converged. A doubtful vertex gives way to its `landing`: the point that an actual
    process reaches on that line, found to within a given slide.
    """

    def tangent(angle: float) -> Tangent:
        normal = _normal(angle)
        refined = adversary.support(normal, lambda found: Extreme(tolerance * _scale(normal, found.point)))
        point, errors = Extreme(*refined.values).point, Extreme(*refined.errors)
        slide = slide_of(point, errors.point, tolerance)
        return Tangent(angle, point, errors.value, refined.met, refined.size, slide)

    def landed(doubt: tuple[int, float]) -> Tangent:
        old = found[doubt[0]]
        new = landing(old, doubt[1])
        # The line that encloses the set stays where it was.
        return new._replace(error=max(old.error + old.normal @ (old.point - new.point), old.error))

    found = on_every_core(tangent, np.arange(8) * math.tau / 8)
    closed: set[tuple[float, ...]] = set()
    while len(found) < MOST_TANGENTS:
        chords = [chord for chord in _chords(found) if _may_bulge(*chord) and _ends(*chord) not in closed]
        if not chords:
            doubtful = _doubtful(found, tolerance)
            if not doubtful:
                break
            landings = on_every_core(landed, doubtful.items())
            for index, each in zip(doubtful, landings, strict=True):
                found[index] = each
            continue
        probes = on_every_core(tangent, [_chord_angle(*chord) % math.tau for chord in chords])
        for (first, second), probe in zip(chords, probes, strict=True):
            allowed = tolerance * min(_scale(probe.normal, end.point) for end in (first, second))
            bulge = probe.normal @ (probe.point - first.point)
            passes = bulge > max(allowed, probe.error)
            found.append(probe._replace(vertex=passes or (not probe.slide and bulge > 0)))
            closed.add(_ends(first, second))
            if not passes:
                closed |= {_ends(first, probe), _ends(probe, second)}
        report(1)
    return sorted(found, key=lambda each: each.angle)


def distinct(tangents: list[Tangent]) -> list[Tangent]:
    """One tangent for each vertex, as a corner answers for a whole fan of directions."""
    tangents = [each for each in tangents if each.vertex]
    moved = [
        each
        for each, before in zip(tangents, [tangents[-1], *tangents[:-1]], strict=True)
        if not np.allclose(each.point, before.point, rtol=_ROUNDING, atol=1e-9)
    ]
    return moved or tangents[:1]


def outer_polygon(tangents: list[Tangent]) -> np.ndarray:
    """The corners, anticlockwise, of what lies behind every tangent once each is moved out by its error."""
    from scipy.spatial import HalfspaceIntersection

    centre = np.mean([each.point for each in tangents if each.vertex], axis=0)

    def half_plane(tangent: Tangent) -> list[float]:
        normal = tangent.normal
        # Qhull needs the centre strictly inside, even if the set is a line.
        margin = tangent.error + _ROUNDING * _scale(normal, tangent.point)
        return [*normal, -(max(normal @ tangent.point, normal @ centre) + margin)]

    planes = np.array([half_plane(each) for each in tangents])
    corners = HalfspaceIntersection(planes, centre, qhull_options="QJ").intersections
    x, y = (corners - centre).T
    return corners[np.argsort(np.arctan2(y, x))]
