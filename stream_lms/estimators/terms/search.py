"""One search: from a window and the terms in use, the terms to use next.

The best predictor's residual is uncorrelated with every function of the inputs. So a candidate
that correlates with the residual is a missing basis function.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from ...kernels.rules.terms import FORECAST, TARGET
from .candidates import Candidates
from .stepwise import Stepwise
from .term import Factor, Term
from .window import Window

MAX_ROUNDS, WORK = 3, 4096  # rounds times rows, when there are terms to start from
MARGIN = 4.0  # with it, about one search in a hundred finds a term in pure noise


def search(window: Window, terms: Sequence[Term], max_terms: int) -> tuple[list[Term], list[Term]]:
    """The linear columns that terms are fitted beside, and the terms."""
    features = window.features
    fixed: list[Term] = [(), (Factor(FORECAST),), *((Factor(source),) for source in features)]
    if window.known is not None:
        fixed += [(Factor(TARGET, 1),), (Factor(TARGET, 2),)]
    candidates = Candidates(window, features)
    # The largest of n squared normal deviates is about 2·ln n.
    first_evidence = 2.0 * math.log(candidates.count + 1) + MARGIN
    fit = Stepwise(window, fixed, terms, [])
    fit.improve(max_terms, first_evidence)
    rounds = min(MAX_ROUNDS, max(1, round(WORK / window.rows))) if terms else MAX_ROUNDS
    for _ in range(rounds):
        terms = fit.terms
        fit = Stepwise(window, fixed, terms, candidates.shortlist(terms, fit.residual()))
        if not fit.improve(max_terms, first_evidence):
            break
    return fixed, fit.terms
