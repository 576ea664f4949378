"""Whole numbers and long lists of options that move a jump across a continuous variable."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import knightian as kn

BIDS = np.arange(4001)


def worth(bids, centre, xi=None):
    wins = stats.norm.cdf(bids, centre, 300)
    if xi is None:
        return (4000 - bids) * wins
    return -xi * np.log(1 - wins + wins * np.exp((bids - 4000) / xi))


def auction(bids, **layers):
    return kn.Problem(
        **(layers or {"prior": {"rival": stats.norm(3000, 300)}}),
        actions={"bid": bids},
        utility=lambda bid, rival: (4000 - bid) * (bid > rival),
    )


@pytest.mark.parametrize("most", [4000, 5000, np.inf])
@pytest.mark.parametrize("xi", [None, 500])
def test_a_bid_in_whole_units(most, xi):
    found = kn.solve(auction(kn.Interval(0, most, integer=True)), xi and kn.KL(xi=xi))
    assert found.decide()["bid"] == worth(BIDS, 3000, xi).argmax()
    assert found.gap is None


def test_a_bid_from_a_long_list():
    bids = np.arange(2800, 3600, 4)
    found = kn.solve(auction(kn.Choice(bids.tolist())))
    assert found.decide()["bid"] == bids[worth(bids, 3000).argmax()]


def test_a_bid_for_each_signal():
    layers = {
        "prior": {"centre": kn.Finite([2000, 3000])},
        "likelihood": {"rival": lambda centre: stats.norm(centre, 300)},
        "observed": ["centre"],
    }
    found = kn.solve(auction(kn.Interval(0, 5000, integer=True), **layers))
    assert found.value == approx((worth(BIDS, 2000).max() + worth(BIDS, 3000).max()) / 2, rel=1e-6)


def test_the_size_of_a_trial():
    problem = kn.Problem(
        likelihood={"z": stats.norm()},
        actions={"n": kn.Interval(10, 3000, integer=True)},
        utility=lambda n, z: 1e7 * (0.1 * np.sqrt(n) + z > 1.96) - 2000 * n,
    )
    sizes = np.arange(10, 3001)
    values = 1e7 * stats.norm.cdf(0.1 * np.sqrt(sizes) - 1.96) - 2000 * sizes
    assert kn.solve(problem).decide()["n"] == sizes[values.argmax()]
