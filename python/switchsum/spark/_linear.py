"""Linear classifiers by L-BFGS, with MLlib's objective.

Each rank keeps one share of the optimiser's vectors, so no rank repeats another's work, and every
decision rests on reduced numbers, which have the same bits everywhere. An iteration moves two long
vectors: the gradient and the direction. The line search needs only the rows' margins.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse, special

from .._group import Group
from ._rows import Floats, Rows

#: Takes margins times labels of ±1, and gives each row's loss and its slope.
Loss = Callable[[Floats], tuple[Floats, Floats]]

HISTORY = 10
#: From this many features on, long vectors travel as float32, in a third of the bytes.
MANY_FEATURES = 1 << 16
#: The hinge's corner is rounded over these widths in turn, as L-BFGS needs a smooth loss.
HINGE_WIDTHS = (0.5, 0.05, 0.005, 0.0005)
#: A feature that varies by less than this part of its magnitude is constant but for rounding.
CONSTANT = 1e-12
#: A feature whose mean is this many deviations from 0 is centred in the rows themselves.
FAR = 1e3


def logistic(margins: Floats) -> tuple[Floats, Floats]:
    return np.logaddexp(0, -margins), -special.expit(-margins)


def rounded_hinge(width: float, margins: Floats) -> tuple[Floats, Floats]:
    shortfall = 1 + width / 2 - margins
    slope = np.clip(shortfall / width, 0, 1)
    return slope * (shortfall - slope * width / 2), -slope


@dataclass(frozen=True)
class Fitted:
    coefficients: Floats
    intercept: float
    objective_history: list[float]


@dataclass(frozen=True)
class Linear:
    """What to fit. Calling it is one rank's part, and rank 0 returns the model."""

    is_svm: bool
    reg_param: float
    max_iter: int
    tol: float
    fit_intercept: bool
    standardization: bool

    def __call__(self, group: Group, batches: Iterable[Any]) -> Fitted | None:
        solver = _Solver(group, Rows.read(group, batches), self)
        losses: list[Loss] = [logistic]
        if self.is_svm:
            losses = [partial(rounded_hinge, width) for width in HINGE_WIDTHS]
        for done, loss in enumerate(losses):
            left = self.max_iter - max(len(solver.history) - 1, 0)
            solver.minimise(loss, -(-left // (len(losses) - done)))
        coefficients, intercept = solver.model()
        return Fitted(coefficients, intercept, solver.history) if group.rank == 0 else None


def _moments(group: Group, rows: Rows) -> tuple[Floats, Floats]:
    """Each feature's weighted mean and standard deviation."""
    matrix, share = rows.features, rows.weights / rows.total_weight
    count, width = matrix.shape
    # Neighbours in a block share a scale, so each feature is first brought near 1.
    if sparse.issparse(matrix):
        peak = np.zeros(width)
        np.maximum.at(peak, matrix.indices, np.abs(matrix.data))
    else:
        peak = np.abs(matrix).max(axis=0, initial=0)
    lowest = np.iinfo(np.int16).min
    exponent = np.where(peak > 0, np.frexp(peak)[1], lowest).astype(np.int16)
    group.all_reduce(exponent, "max")
    unit = np.ldexp(1.0, np.clip(np.where(exponent == lowest, 0, exponent), -1000, 1000))
    mean = group.all_reduce(matrix.T @ share / unit)
    if sparse.issparse(matrix):
        columns, each = matrix.indices, np.repeat(share, np.diff(matrix.indptr))
        gaps = matrix.data / unit[columns] - mean[columns]
        absent = np.maximum(share.sum() - np.bincount(columns, each, width), 0)
        absent[np.bincount(columns, minlength=width) == count] = 0
        squares = np.bincount(columns, each * gaps**2, width) + absent * mean**2
    else:
        squares = share @ (matrix / unit - mean) ** 2
    group.all_reduce(squares)
    freedom = 1 - group.all_reduce(np.array([share @ share]))[0]
    deviation = np.sqrt(squares / freedom) if freedom > 0 else np.zeros(width)
    return mean * unit, np.where(deviation > CONSTANT, deviation * unit, 0)


def _shifted(matrix: Any, shift: Floats) -> Any:
    """`matrix` less `shift` in each row. A sparse one fills only the columns that move."""
    if not shift.any():
        return matrix
    if not sparse.issparse(matrix):
        return matrix - shift
    return matrix - sparse.csr_matrix(np.ones((matrix.shape[0], 1))) @ sparse.csr_matrix(shift)


class _Solver:
    """Works on standardised features, and centred ones if there is an intercept to absorb it.

    The unknowns are the coefficients, the intercept, and padding up to equal shares.
    """

    def __init__(self, group: Group, rows: Rows, task: Linear) -> None:
        wrong = rows.labels[(rows.labels != 0) & (rows.labels != 1)]
        if len(wrong):
            found = "null or NaN" if np.isnan(wrong[0]) else f"{wrong[0]:g}"
            raise ValueError(f"a label is {found}, and must be 0 or 1: there are two classes")
        self.history: list[float] = []
        self._group, self._task = group, task
        self._signs, self._share = 2 * rows.labels - 1, rows.weights / rows.total_weight
        mean, deviation = _moments(group, rows)
        self._width = width = len(mean)
        self._scale = np.divide(1, deviation, out=np.zeros(width), where=deviation > 0)
        centre = mean if task.fit_intercept else np.zeros(width)
        # Centring products afterwards keeps rows sparse, but cancels the digits of a far feature.
        # Such a feature is in nearly every row anyway.
        self._shift = np.where(np.abs(centre) * self._scale > FAR, centre, 0)
        self._matrix, self._centre = _shifted(rows.features, self._shift), centre - self._shift
        self._wire: Any = np.float32 if width >= MANY_FEATURES else np.float64
        size = -(-(width + 1) // group.world_size)
        self._length = size * group.world_size
        own = slice(group.rank * size, (group.rank + 1) * size)
        penalty, start = np.zeros(self._length), np.zeros(self._length)
        penalty[:width] = task.reg_param * (1 if task.standardization else self._scale**2)
        ones, zeros = self._sum(self._share @ rows.labels, self._share @ (1 - rows.labels))
        if task.fit_intercept and not task.is_svm and ones > 0 and zeros > 0:
            start[width] = np.log(ones / zeros)
        self._penalty, self._point = penalty[own].copy(), start[own].copy()
        self._margins = self._signs * start[width]
        # Without it, features in small units would take steps far too long for their penalty.
        self._damping = 1 / (1 + self._penalty)

    def _sum(self, *numbers: Any) -> list[float]:
        return [float(it) for it in self._group.all_reduce(np.array(numbers, np.float64))]

    def _expand(self, own: Any) -> tuple[Floats, float]:
        """The coefficients and the intercept, for the features as `_matrix` has them."""
        whole = self._group.all_gather(own, np.empty(self._length, own.dtype))
        coefficients = whole[: self._width] * self._scale
        return coefficients, float(whole[self._width]) - float(coefficients @ self._centre)

    def model(self) -> tuple[Floats, float]:
        """The coefficients and the intercept, for the features as they were given."""
        coefficients, intercept = self._expand(self._point)
        return coefficients, intercept - float(coefficients @ self._shift)

    def _gradient(self, loss: Loss) -> Floats:
        pull = loss(self._margins)[1] * self._signs * self._share
        whole = np.zeros(self._length, self._wire)
        whole[: self._width] = (self._matrix.T @ pull - self._centre * pull.sum()) * self._scale
        whole[self._width] = pull.sum() if self._task.fit_intercept else 0
        own = self._group.reduce_scatter(whole, np.empty(len(self._point), self._wire))
        return np.asarray(own + self._penalty * self._point)

    def minimise(self, loss: Loss, iterations: int) -> None:
        pairs: deque[tuple[Floats, Floats, float]] = deque(maxlen=HISTORY)
        [value] = self._sum(
            self._share @ loss(self._margins)[0] + self._penalty @ self._point**2 / 2
        )
        self.history = self.history or [value]
        values, stretch, gradient = [value], 1.0, self._gradient(loss)
        for _ in range(iterations):
            direction = self._direction(gradient, pairs, stretch).astype(self._wire)
            coefficients, intercept = self._expand(direction)
            change = self._signs * (self._matrix @ coefficients + intercept)
            step = direction.astype(np.float64)
            length, value = self._search(loss, step, change, value)
            if length == 0:
                return
            step *= length
            self._point += step
            self._margins += length * change
            values.append(value)
            self.history.append(value)
            if len(values) > 3 and values[-4] - value <= self._task.tol * value:
                return
            previous, gradient = gradient, self._gradient(loss)
            turn = gradient - previous
            curvature, steepness = self._sum(step @ turn, turn @ (self._damping * turn))
            if curvature > 0 and steepness > 0:
                pairs.append((step, turn, curvature))
                stretch = curvature / steepness

    def _direction(
        self, gradient: Floats, pairs: deque[tuple[Floats, Floats, float]], stretch: float
    ) -> Floats:
        direction, factors = -gradient, []
        for step, turn, curvature in reversed(pairs):
            factors.append(self._sum(step @ direction)[0] / curvature)
            direction -= factors[-1] * turn
        direction *= stretch * self._damping
        for step, turn, curvature in pairs:
            direction += (factors.pop() - self._sum(turn @ direction)[0] / curvature) * step
        return direction

    def _search(
        self, loss: Loss, step: Floats, change: Floats, start: float
    ) -> tuple[float, float]:
        """A length at which the objective is lower and nearly flat, or 0, and its value there."""
        pulled, point = self._penalty * step, self._point
        base, cross, square = self._penalty @ point**2, pulled @ point, pulled @ step

        def measure(length: float) -> list[float]:
            losses, slopes = loss(self._margins + length * change)
            return self._sum(
                self._share @ losses + base / 2 + length * cross + length**2 * square / 2,
                self._share @ (slopes * change) + cross + length * square,
            )

        descent = measure(0)[1]
        best = (0.0, start)
        low, low_slope, high, high_slope, length = 0.0, descent, np.inf, 0.0, 1.0
        for _ in range(40 if descent < 0 else 0):
            value, slope = measure(length)
            if value < best[1]:
                best = (length, value)
                if abs(slope) <= -0.1 * descent:
                    break
            if slope < 0:
                low, low_slope = length, slope
            else:
                high, high_slope = length, slope
            # The objective is convex, so its slope changes sign once.
            part = min(max(low_slope / (low_slope - high_slope), 0.1), 0.9)
            length = 4 * length if high == np.inf else low + part * (high - low)
        return best
