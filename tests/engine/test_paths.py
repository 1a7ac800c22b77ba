from itertools import product

import numpy as np
import pytest

from nmtkit.engine.link_scores import DECAY, LEAP, UNLINKED, link_probabilities


def by_listing_every_path(evidence):
    shares = np.exp(evidence) / np.exp(evidence).sum(axis=1, keepdims=True)
    rows, columns = shares.shape

    def jump(start, end):
        near = (1 - DECAY) / (1 + DECAY) * DECAY ** abs(end - start - 1)
        return (1 - LEAP) * near + LEAP / columns

    linked, total = np.zeros(shares.shape), 0
    for path in product([None, *range(columns)], repeat=rows):
        links = [(row, column) for row, column in enumerate(path) if column is not None]
        stops = [-1, *(column for _, column in links), columns]
        weight = UNLINKED ** path.count(None) * np.prod(list(map(jump, stops, stops[1:])))
        weight *= np.prod([shares[link] for link in links])
        total += weight
        for link in links:
            linked[link] += weight
    return linked / total


@pytest.mark.parametrize("shape", [(1, 1), (1, 4), (3, 4), (4, 2)])
def test_the_recursion_equals_a_sum_over_all_paths(shape):
    evidence = np.random.default_rng(0).normal(0, 2, shape).astype(np.float32)
    expected = np.sqrt(by_listing_every_path(evidence) * by_listing_every_path(evidence.T).T)
    # The recursion neglects paths that have linked nothing yet when a row is left unlinked.
    np.testing.assert_allclose(link_probabilities(evidence), expected, atol=0.01)


def test_neighbours_settle_a_tie_and_clear_evidence_moves_a_word_far():
    source, target = list("abcdefagh"), list("abdefaghc")
    evidence = 7 * np.equal.outer(target, source).astype(np.float32)
    rows, columns = np.nonzero(link_probabilities(evidence) > 0.5)
    assert (rows.tolist(), columns.tolist()) == (list(range(9)), [0, 1, 3, 4, 5, 6, 7, 8, 2])
