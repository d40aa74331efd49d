"""Values and gradients of elementwise chains that end in a sum."""

import numpy as np

from ..fused import fused_workload
from ..workload import normal


def focal(scale):
    """A classifier's loss that discounts easy cases."""

    def loss(xp, logits, labels):
        p = 1 / (1 + xp.exp(-labels * logits))
        return -xp.mean((1 - p) ** 2 * xp.log(p))

    logits, labels = normal(*[round(1_500_007 * scale)] * 2)
    return fused_workload(loss, (logits, np.sign(labels)))


def cosine_rows(scale):
    """The squared cosines between the rows of two matrices: float32."""

    def loss(xp, a, b):
        dots, sizes = xp.sum(a * b, axis=1), xp.sum(a * a, axis=1) * xp.sum(b * b, axis=1)
        return xp.mean((1 - dots / xp.sqrt(sizes)) ** 2)

    shape = round(20_021 * scale), 97
    return fused_workload(loss, tuple(normal(shape, shape, dtype=np.float32)), (0, 1))


def peaks(scale):
    """A spectrum's misfit to a sum of Gaussian lines, by their places, widths and heights."""
    n, count = round(100_019 * scale), 23

    def loss(xp, places, widths, heights, t, y):
        lines = heights * xp.exp(-(((t[:, None] - places) / widths) ** 2))
        return xp.sum((xp.sum(lines, axis=1) - y) ** 2)

    places, widths, heights, y = normal(count, count, count, n)
    return fused_workload(
        loss, (places, 1 + widths**2, heights, np.linspace(-3, 3, n), y), (0, 1, 2)
    )


WORKLOADS = [focal, cosine_rows, peaks]
