import numpy as np
from scipy import stats

from jaxem.fitting.seeding import _draw


def test_draws_from_a_long_vector_follow_its_odds():
    rng, odds = np.random.default_rng(0), np.zeros(20_001, np.float32)
    places = np.r_[0:20, 500:520, 19_990:20_001]
    odds[places] = rng.uniform(1, 5, len(places))
    counts = np.bincount(_draw(odds, rng.uniform(size=20_000).astype(np.float32)), minlength=len(odds))
    assert counts[places].sum() == 20_000
    assert stats.chisquare(counts[places], 20_000 * odds[places].astype(float) / odds.sum(dtype=float)).pvalue > 1e-3
