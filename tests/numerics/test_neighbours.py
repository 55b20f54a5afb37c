import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numba.core.registry import cpu_target

from layerscope.numerics import float_products, neighbours, shortlists
from layerscope.numerics.backend import Backend
from layerscope.numerics.neighbours import nearest, vote
from layerscope.numerics.scaling import Scaling, centring
from tests.numerics.awkward import KINDS, awkward, brute_neighbours

CPU = Backend(np, "cpu", block_bytes=20_000, threads=3)


@pytest.fixture(params=["all pairs", "cells", "cells, then all pairs"])
def route(request, monkeypatch):
    """Send small inputs the ways that large ones go."""
    if request.param != "all pairs":
        monkeypatch.setattr(shortlists, "FEWEST_GROUPED_TILES", 0)
        monkeypatch.setattr(shortlists, "LARGEST_USEFUL_SHARE", 2 * (request.param == "cells"))


@pytest.fixture(params=["this processor's", "float32"])
def products(request, monkeypatch):
    if request.param == "float32":
        for module in (neighbours, shortlists):
            monkeypatch.setattr(module, "products_for", lambda backend: float_products)
    return shortlists.products_for(CPU)


def clusters(rows, width, spread=0.1):
    random = np.random.default_rng(0)
    centres = random.normal(size=(12, width))
    return centres[random.integers(12, size=rows)] + spread * random.normal(size=(rows, width))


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


@pytest.mark.parametrize("kind", KINDS)
def test_every_route_matches_brute_force(route, products, kind):
    train, _, test, _ = awkward(kind, rows=400)
    check(CPU, train, None, 30)
    check(CPU, train, test, 1)


@pytest.mark.parametrize("seed", range(6))
def test_random_mixtures_of_awkward_rows(route, products, seed):
    random = np.random.default_rng(seed)
    count, width = random.integers(150, 400), random.choice([1, 2, 7, 33, 130])
    rows = clusters(count, width, spread=10.0 ** random.uniform(-6, 0))

    def some(share):
        return random.random(count) < share * random.integers(2)

    rows[some(0.02)] *= 10.0 ** random.uniform(1, 8)
    rows[some(0.3)] = rows[0]
    rows[:, 1:][:, random.random(width - 1) < 0.3] = 7
    rows = (rows + random.choice([0, 1e7])).astype(random.choice(["float32", "float64"]))
    check(CPU, rows[40:], None, random.integers(1, 35))
    check(CPU, rows[40:], rows[:40], random.integers(1, 35))


def test_a_processor_without_vnni_gets_float_products(monkeypatch):
    codegen = type(cpu_target.target_context.codegen())
    monkeypatch.setattr(codegen, "magic_tuple", lambda self: ("", "", "+avx2,-avx512vnni"))
    assert shortlists.products_for(CPU) is float_products


def test_every_route_on_every_device(small_blocks, route):
    rows = clusters(560, 3)
    rows[:200:4] = rows[0]
    check(small_blocks, rows[:500], None, 5)
    check(small_blocks, rows[:500], rows[500:], 5)


@pytest.mark.parametrize("size", [1e-40, 1e-20, 1e14, 1e30])
def test_sizes_at_the_ends_of_float32(route, products, size):
    rows = clusters(400, 5) * size
    check(CPU, rows[:350], None, 5)
    check(CPU, rows[:350], rows[350:], 1)


def test_far_clusters_are_skipped(products, monkeypatch):
    compared, compare = [], products.compare

    def counting(backend, queries, which, keys, references, first):
        compared.append(len(which) * len(references.rows))
        compare(backend, queries, which, keys, references, first)

    monkeypatch.setattr(products, "compare", counting)
    monkeypatch.setattr(shortlists, "FEWEST_GROUPED_TILES", 0)
    monkeypatch.delattr(products, "compare_both_ways")
    monkeypatch.delattr(neighbours, "_search_in_float64")
    check(CPU, clusters(1200, 4), None, 10)
    assert sum(compared) < 0.5 * 1200**2


def test_a_few_doubts_are_settled_by_longer_lists(products, monkeypatch):
    monkeypatch.delattr(neighbours, "_search_in_float64")
    monkeypatch.delattr(neighbours, "_search_directly")
    rows = clusters(600, 5, spread=1)
    rows[:30] = rows[0] + 1e-9 * rows[:30]
    check(CPU, rows, None, 3)


def test_a_handful_of_doubts_copies_no_layer(small_blocks, monkeypatch):
    monkeypatch.delattr(neighbours, "_search_in_float64")
    rows = clusters(300, 5, spread=1)
    rows[-3:] *= 1e7
    check(small_blocks, rows[:250], rows[250:], 3)


@pytest.mark.parametrize("width", [1, 2, 33, 700])
def test_products_stay_within_their_stated_error(products, width):
    random = np.random.default_rng(width)
    rows = random.standard_t(2, size=(70, width)) * 10.0 ** random.uniform(-2, 2, size=(70, 1))
    # Equal features all round the same way, which is the worst case.
    rows[:10] = np.linspace(-9, 9, 10)[:, None]
    unscaled = Scaling(np.zeros(width), np.ones(width))
    found = shortlists.Shortlists(CPU, rows, rows[::-1], unscaled, 64)
    rough, listed = found.entries(np.arange(70))
    exact = ((rows[::-1, None] - rows[listed]) ** 2).sum(axis=2)
    bound = products.error(width, found.norms[:, None].astype(float), exact**0.5)
    assert (rough - exact <= bound).all()


def test_ordinary_rows_need_no_second_search(small_blocks, monkeypatch):
    monkeypatch.delattr(neighbours, "_search_in_float64")
    monkeypatch.delattr(neighbours, "_search_directly")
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
