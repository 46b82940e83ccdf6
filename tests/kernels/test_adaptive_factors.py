"""The members' side-by-side factors against the normal equations."""

import numpy as np
import pytest

from stream_lms import AdaptiveRegressor
from stream_lms.kernels.adaptive_factors import FORGETTING, MemberFactors


@pytest.mark.parametrize("member", [1, 3])
def test_the_factors_are_those_of_the_discounted_rows(member):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((8000, 5)) @ (np.eye(5) + 0.1) + 10
    y = X.sum(axis=1) + rng.choice([-1, 1], len(X))  # no error is large enough to be down-weighted
    model = AdaptiveRegressor()
    model.learn_many(X, y)
    factors, upper = model.bank.section(MemberFactors, 0), np.eye(6)
    upper.T[np.tril_indices(6, -1)] = factors.upper[member::4][:15]
    diagonal, solution = factors.diagonal[member::4][:6], factors.solution[member::4][:6]

    design = np.column_stack([np.ones(len(X)), X])
    weighted = design.T * FORGETTING[member] ** np.arange(len(X))[::-1]
    np.testing.assert_allclose(upper.T * diagonal @ upper, weighted @ design, rtol=1e-8)
    np.testing.assert_allclose(upper.T * diagonal @ solution, weighted @ y, rtol=1e-8)
