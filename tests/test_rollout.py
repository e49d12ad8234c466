from hypothesis import given
from hypothesis import strategies as st

from ragen.rollout import Context


@given(st.lists(st.lists(st.integers(0, 2), max_size=8), min_size=1, max_size=6))
def test_a_chain_of_contexts_gives_each_one_back(sequences):
    chain = []
    for ids in sequences:
        chain.append(Context.of(ids, after=chain[-1] if chain else None))
    assert [context.ids().tolist() for context in chain] == sequences
    assert [len(context) for context in chain] == [len(ids) for ids in sequences]


def test_a_growing_history_stores_each_token_once():
    context, stored = None, 0
    for turn in range(1, 2001):  # also deeper than Python's recursion limit
        context = Context.of(range(3 * turn), after=context)
        stored += len(context.tail)
    assert stored == 6000
    assert context.ids().tolist() == list(range(6000))
