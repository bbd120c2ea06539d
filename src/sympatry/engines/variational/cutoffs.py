"""Derivatives in the cut-offs of ordered classes, in a few passes however many classes there are.

A cell depends only on the cut-offs on either side of its class, one odd and one even. So all the odd ones can be
moved at once, and then all the even ones.
"""

import numpy as np

from sympatry.arrays import Floats
from sympatry.engines.variational.expectation import Cells, Expectation, Integrator

_LONGEST_STEP = 0.005


class Cutoffs:
    def __init__(self, integrator: Integrator, theta: Floats) -> None:
        self.integrator, self.theta, family = integrator, theta, integrator.community.observations.family
        self.size, self.gaps = theta.shape[1], np.exp(theta)
        self.step = np.minimum(self.gaps.min(1, keepdims=True) / 50, _LONGEST_STEP)
        self.step = np.maximum(self.step, self.gaps.min(1, keepdims=True).clip(max=1e-4) / 3)
        even, odd = self.step * (np.arange(self.size) % 2 == np.arange(2)[:, None, None])
        self.thetas = [
            family.theta_from(family.reported(theta) + move) for move in (even, odd, -even, -odd, even + odd)
        ]
        self.change = np.tril(np.ones((self.size, self.size))) * self.gaps[:, None]
        """(species, cut-offs, slots): the derivative of each cut-off in theta."""

    def _moved(self, mean: Floats, variance: Floats, tile: slice, count: int) -> list[Cells]:
        return [self.integrator.cells(mean, variance, theta, tile) for theta in self.thetas[:count]]

    def _by_slot(self, differences: list[Floats], tile: slice) -> Floats:
        """From central differences for the even and the odd cut-offs to (slots, species, rows) derivatives in theta."""
        place, result = self.integrator.community.observations.extra[tile], np.empty((self.size, *differences[0].shape))
        both = differences[0] + differences[1]
        for slot in range(self.size):  # a wider gap moves the cut-off that ends it, and all those above
            # The class that the gap spans has one moving end; so has the top class, but its other difference is zero.
            np.multiply(np.where(place == slot + 1, differences[slot % 2], both), place > slot, out=result[slot])
        result *= (self.gaps / (2 * self.step))[tile].T[..., None]
        return result

    def cell_slopes(self, mean: Floats, variance: Floats, tile: slice) -> Floats:
        """As `theta.cell_slopes`, but (slots, 2, species, rows)."""
        cells = self._moved(mean, variance, tile, 4)
        in_mean = self._by_slot([cells[2 + q].score - cells[q].score for q in range(2)], tile)
        return np.stack(
            [in_mean, self._by_slot([(cells[q].damping - cells[2 + q].damping) / 2 for q in range(2)], tile)], 1
        )

    def slopes(self, here: Expectation) -> tuple[Floats, Floats, Floats]:
        """The parts of `theta.Slopes`."""
        observations, predictor, size = self.integrator.community.observations, here.predictor, self.size
        rises, across = np.empty((5, len(self.theta), size + 2)), np.empty((*here.state.effects.shape, size))
        for tile, mean, variance in self.integrator.tiles(predictor):
            cells, base = self._moved(mean, variance, tile, 5), self.integrator.cells(mean, variance, self.theta, tile)
            classes = (observations.extra[tile] + (size + 2) * np.arange(len(mean))[:, None]).astype(int).ravel()
            for rise, moved in zip(rises, cells, strict=True):
                rise[tile].flat = np.bincount(classes, (moved.density - base.density).ravel(), rise[tile].size)
            pulls = self._by_slot([cells[2 + q].score - cells[q].score for q in range(2)], tile)
            across[tile] = np.stack([predictor.against(pull, tile) for pull in pulls], axis=2)

        slot = np.arange(size)
        above, below = ((rises[k + slot % 2, :, slot + 1] + rises[k + slot % 2, :, slot + 2]).T for k in (0, 2))
        information = -(above + below)[:, None] * np.eye(size)
        between = (rises[0] + rises[1] - rises[4])[:, 2:-1]
        information[:, slot[1:], slot[:-1]] = information[:, slot[:-1], slot[1:]] = between
        information = self.change.swapaxes(1, 2) @ (information / self.step[..., None] ** 2) @ self.change
        gradient = np.einsum("jc,jcs->js", (above - below) / (2 * self.step), self.change)

        # The normaliser is a sum of one term for each gap.
        middle, moves = observations.normaliser(self.theta), _LONGEST_STEP * np.eye(size)
        up, down = (
            np.array([observations.normaliser(self.theta + sign * move) - middle for move in moves]).T
            for sign in (1, -1)
        )
        information -= (gradient + (up + down) / _LONGEST_STEP**2)[:, None] * np.eye(size)
        return gradient + (up - down) / (2 * _LONGEST_STEP), information, across
