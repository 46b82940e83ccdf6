"""Generated streams whose features behave as real sensors' do, and worse."""

import numpy as np


def awkward_stream(seed):
    """Smooth, collinear, stepping, resetting and heavy-tailed features, in any units."""
    rng = np.random.default_rng(seed)
    rows = int(10 ** rng.uniform(2.9, 3.8))
    t = np.arange(rows)

    def between(low, high):
        return low * (high / low) ** rng.random()

    def steps():
        sizes = rng.standard_normal(rows) * (rng.random(rows) < between(1, 30) / rows)
        return sizes.cumsum() + (rng.random() < 0.7) * between(1e-6, 0.1) * rng.standard_normal(
            rows
        )

    shapes = [
        lambda: rng.standard_normal(rows),
        lambda: np.cos(t * between(3e-4, 1) + rng.choice([0, rng.uniform(0, 6)])),
        lambda: np.maximum(-np.cos(t * between(3e-3, 0.1)), 0) + 1e-3 * rng.random(rows),
        lambda: rng.standard_normal(rows).cumsum(),
        lambda: rng.standard_normal(rows).cumsum().cumsum(),
        lambda: t ** rng.integers(1, 4),
        steps,
        lambda: t // rng.integers(10, 2000) % 7,
        lambda: rng.random(rows).cumsum() % between(20, rows / 2),
        lambda: rng.random(rows) < between(0.002, 0.3),
        lambda: rng.standard_t(rng.choice([1, 2, 3]), rows),
        lambda: rng.lognormal(0, rng.uniform(1, 3), rows),
    ]
    Z = np.column_stack([shapes[k]() for k in rng.integers(len(shapes), size=rng.integers(1, 20))])
    Z = Z / (Z.std(axis=0) + 1e-12)
    for _ in range(rng.integers(3)):
        mixed = Z @ (rng.standard_normal(Z.shape[1]) * (rng.random(Z.shape[1]) < 0.3))
        Z = np.column_stack([Z, Z[:, 0] + mixed + between(1e-8, 0.1) * rng.standard_normal(rows)])
    width = Z.shape[1]
    y = Z @ (rng.standard_normal(width) * (rng.random(width) < 0.6))
    noise = rng.standard_normal(rows)
    if rng.random() < 0.3:
        noise += noise.cumsum() * between(0.01, 0.3)
    y += between(0.01, 3) * noise
    offsets = rng.normal(0, 100, width) * (rng.random(width) < 0.5)
    return (Z + offsets) * 10 ** rng.uniform(-4, 6, width), y + rng.normal() * y.std()
