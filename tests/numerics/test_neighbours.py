import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from layerscope.numerics import neighbours
from layerscope.numerics.neighbours import nearest, vote
from layerscope.numerics.scaling import centring
from tests.numerics.awkward import KINDS, awkward, brute_neighbours


def check(backend, references, queries, k):
    on_device = backend.asarray(references)
    asked = None if queries is None else backend.asarray(queries)
    found = nearest(backend, on_device, asked, k, centring(backend, on_device))
    indices, distances = brute_neighbours(references.astype(float), queries, k)
    np.testing.assert_array_equal(backend.to_host(found.indices), indices)
    np.testing.assert_allclose(backend.to_host(found.distances), distances, rtol=1e-12)


@pytest.mark.parametrize("kind", KINDS)
def test_matches_brute_force_whatever_the_block_size(backend, small_blocks, kind):
    train, _, test, _ = awkward(kind)
    for either in (backend, small_blocks):
        check(either, train, None, 30)
        check(either, train, test, 1)


def test_ordinary_rows_need_no_second_search(small_blocks, monkeypatch):
    monkeypatch.delattr(neighbours, "_search_in_float64")
    train, _, test, _ = awkward("plain", rows=700)
    check(small_blocks, train.astype(np.float32), None, 30)
    check(small_blocks, train, test, 20)


@pytest.mark.parametrize("spread", [1e-4, 1e-9])
def test_near_duplicates_that_products_cannot_tell_apart(small_blocks, spread):
    random = np.random.default_rng(0)
    rows = 50 * np.eye(3)[random.integers(3, size=300)] + spread * random.normal(size=(300, 3))
    check(small_blocks, rows, None, 5)


def test_identical_rows_give_the_lowest_indices(small_blocks):
    check(small_blocks, np.full((200, 4), 0.3), None, 30)


def test_query_too_far_for_float32(backend):
    train, *_ = awkward("plain")
    check(backend, train, np.full((2, 6), 1e25), 1)


@settings(max_examples=30, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.integers(2, 160), st.integers(1, 4), st.integers(1, 35), st.integers(1, 9), st.randoms())
def test_ties_on_a_lattice(small_blocks, rows, width, k, side, random):
    points = np.random.default_rng(random.getrandbits(32)).integers(side, size=(rows + 5, width))
    points = points.astype(np.float32)
    check(small_blocks, points[:rows], None, k)
    check(small_blocks, points[:rows], points[rows:], k)


def test_tied_votes_go_to_the_first_class(backend):
    labels = backend.asarray(np.array([[2, 1, 2, 1], [0, 2, 2, 1]]))
    weights = backend.asarray(np.array([[1.0, 1, 2, 1], [5, 1, 1, 1]]))
    assert backend.to_host(vote(backend, labels, 3)).tolist() == [1, 2]
    assert backend.to_host(vote(backend, labels, 3, weights)).tolist() == [2, 0]
