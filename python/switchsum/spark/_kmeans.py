"""k-means: greedy k-means++ for the start, then Lloyd's iterations."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .._group import Group
from ._rows import Floats, Rows

#: Bounds the table of distances that is held at once.
DISTANCES = 1 << 22
#: A difference of squares that is less than this part of them has too few good digits.
CANCELLED = 1e-6


@dataclass(frozen=True)
class Clustered:
    centres: Floats
    objective_history: list[float]


@dataclass(frozen=True)
class Lloyd:
    """What to fit. Calling it is one rank's part, and rank 0 returns the model."""

    k: int
    max_iter: int
    tol: float
    seed: int

    def __call__(self, group: Group, batches: Iterable[Any]) -> Clustered | None:
        points = _Points(group, Rows.read(group, batches))
        centres = self._start(group, points)
        history: list[float] = []
        moved = math.inf
        while True:
            nearest, distances = points.nearest(centres)
            history.append(float(group.all_reduce(np.array([points.weights @ distances]))[0]))
            if len(history) > self.max_iter or moved <= self.tol**2:
                return Clustered(centres, history) if group.rank == 0 else None
            pulls, masses = map(group.all_reduce, points.pulls(nearest, centres))
            # A centre that no point is nearest to stays where it is.
            shifts = pulls / np.where(masses > 0, masses, 1)[:, None]
            centres = centres + shifts
            # Reduced, so that ranks on different processors still stop together.
            moved = group.all_reduce(np.array([(shifts**2).sum(axis=1).max()]), "max")[0]

    def _start(self, group: Group, points: _Points) -> Floats:
        """Gives fewer than k centres if there are fewer distinct points."""
        random = np.random.default_rng(self.seed % 2**64)
        centres: list[Floats] = []
        distances = np.full(len(points.weights), np.inf)
        while len(centres) < self.k:
            odds = points.weights * distances if centres else points.weights
            salts = random.integers(2**64, size=2 + int(math.log(self.k)), dtype=np.uint64)
            candidates = points.draw(group, odds, salts)
            if candidates is None:
                break
            after = np.minimum(distances[:, None], points.distances(candidates, slice(None)))
            best = group.all_reduce(points.weights @ after).argmin()
            centres.append(candidates[best])
            distances = after[:, best]
        return np.array(centres)


def _uniform(hashes: NDArray[np.uint64], salt: np.uint64) -> Floats:
    """A number between 0 and 1 for each hash, by SplitMix64's mixing function."""
    bits = hashes + salt
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return ((bits >> np.uint64(12)).astype(np.float64) + 0.5) / 2**52


def _distances_by_subtraction(points: Any, centre: Floats) -> Floats:
    """Squared distances that stay accurate however far from the origin the points are."""
    if not sparse.issparse(points):
        gaps = points - centre
        return np.asarray(np.einsum("ij,ij->i", gaps, gaps))
    # Subtract in as many of the centre's largest columns as a point has entries. For each entry of
    # a point outside them, it lacks a larger one among them, so the rest cannot cancel badly.
    count = min(max(int(np.diff(points.indptr).max()), 1), len(centre))
    largest = np.argpartition(np.abs(centre), -count)[-count:]
    rest, outside = centre.copy(), np.ones(len(centre))
    rest[largest] = outside[largest] = 0
    squares = points.multiply(points) @ outside - 2 * (points @ rest) + rest @ rest
    inside, step = points[:, largest], max(DISTANCES // count, 1)
    for start in range(0, len(squares), step):
        rows = slice(start, start + step)
        squares[rows] += _distances_by_subtraction(inside[rows].toarray(), centre[largest])
    return np.asarray(squares)


class _Points:
    def __init__(self, group: Group, rows: Rows) -> None:
        self.weights, self._given = rows.weights, rows.features
        # Equal rows must draw different numbers, or they would count as one.
        hashes = rows.hashes
        repeats = np.arange(len(hashes)) - np.searchsorted(hashes, hashes)
        repeats = repeats * group.world_size + group.rank
        self._hashes = hashes + repeats.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        # Distances come from a difference of squares, which is fast, but accurate only near the
        # origin. Sparse rows cannot be moved there, as they would become dense.
        if sparse.issparse(self._given):
            self._origin, self._matrix = np.zeros(self._given.shape[1]), self._given
            self._norms = np.asarray(self._given.multiply(self._given).sum(axis=1)).ravel()
        else:
            self._origin = self._given.mean(axis=0)
            self._matrix = self._given - self._origin
            self._norms = np.einsum("ij,ij->i", self._matrix, self._matrix)

    def distances(self, centres: Floats, rows: slice) -> Floats:
        """Squared, and exactly 0 for a point that is a centre."""
        shifted = centres - self._origin
        norms = self._norms[rows, None] + (shifted**2).sum(axis=1)
        squares: Floats = norms - 2 * (self._matrix[rows] @ shifted.T)
        cancelled = squares <= CANCELLED * norms
        for index in np.flatnonzero(cancelled.any(axis=0)):
            close = np.flatnonzero(cancelled[:, index])
            points = self._given[close + (rows.start or 0)]
            squares[close, index] = _distances_by_subtraction(points, centres[index])
        return squares

    def nearest(self, centres: Floats) -> tuple[NDArray[np.intp], Floats]:
        count, step = len(self.weights), max(DISTANCES // len(centres), 1)
        nearest, distances = np.empty(count, np.intp), np.empty(count)
        for start in range(0, count, step):
            rows = slice(start, start + step)
            table = self.distances(centres, rows)
            nearest[rows], distances[rows] = table.argmin(axis=1), table.min(axis=1)
        return nearest, distances

    def pulls(self, nearest: NDArray[np.intp], centres: Floats) -> tuple[Floats, Floats]:
        """For each centre, the weighted sum of the ways to its points, and their weight."""
        count = len(nearest)
        shape = (len(centres), count)
        members = sparse.csr_matrix((self.weights, (nearest, np.arange(count))), shape=shape)
        sums = members @ self._matrix
        sums = sums.toarray() if sparse.issparse(sums) else sums
        masses = np.bincount(nearest, self.weights, len(centres)).astype(np.float64)
        return np.ascontiguousarray(sums - masses[:, None] * (centres - self._origin)), masses

    def draw(self, group: Group, odds: Floats, salts: NDArray[np.uint64]) -> Floats | None:
        """A point for each salt, from all ranks, with a chance in proportion to its odds."""
        scores = np.zeros(len(salts))
        drawn = np.zeros((len(salts), self._given.shape[1]))
        for trial, salt in enumerate(salts if len(odds) else ()):
            # Of exponential clocks with these rates, each rings first in proportion to its rate.
            race = odds / -np.log(_uniform(self._hashes, salt))
            scores[trial], row = race.max(), self._given[race.argmax()]
            drawn[trial] = row.toarray()[0] if sparse.issparse(row) else row
        everyone = group.all_gather(scores, np.empty((group.world_size, len(salts))))
        if not everyone.any():
            return None
        for trial, winner in enumerate(everyone.argmax(axis=0)):
            group.broadcast(drawn[trial], int(winner))
        return drawn
