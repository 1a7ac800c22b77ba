import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nmtkit.text.links import Gold, LinkScore, grow_diag_final_and

LINKS = st.sets(st.tuples(st.integers(0, 6), st.integers(0, 6)))


def test_scores_follow_och_and_ney():
    gold = Gold.parse("0-0 1-1 2?1 2p2 3-3", (4, 4), first=0, swapped=False)
    score = LinkScore().add([(0, 0), (2, 1), (2, 2), (3, 0)], gold)
    assert (score.precision, score.recall) == (75, pytest.approx(100 / 3))
    assert score.aer == pytest.approx(100 * (1 - (1 + 3) / (4 + 3)))


def test_growing_takes_neighbours_and_then_links_between_unlinked_words():
    both = {(0, 0), (1, 1)}
    neighbours, far_and_free, far_and_taken = {(1, 2), (1, 3)}, {(5, 6)}, {(0, 8), (4, 0)}
    forward, backward = both | neighbours | {(0, 1)}, both | far_and_free | far_and_taken
    assert grow_diag_final_and(forward, backward) == both | neighbours | far_and_free


@settings(derandomize=True, deadline=None)
@given(LINKS, LINKS)
def test_grown_links_lie_between_intersection_and_union(forward, backward):
    assert forward & backward <= grow_diag_final_and(forward, backward) <= forward | backward
