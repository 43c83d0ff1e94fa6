"""However the keys are cut, each is in exactly one part."""

from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from flowstate.flow import order, yson
from flowstate.flow.keys import KeySchema
from flowstate.selecting import key_range
from flowstate.selecting.key_range import KeyRange

CELLS = st.integers(-3, 3) | st.integers(0, 3).map(yson.Uint64) | st.text("a\0", max_size=2) | st.booleans()
KEYS = st.lists(CELLS | st.none(), max_size=2) | CELLS


@given(st.lists(CELLS), st.integers(1, 6), KEYS)
def test_each_key_is_in_one_range(pivots, most, key):
    cuts = key_range._evenly(sorted(pivots, key=order.encode), most)
    first = KeyRange(0, most, ((KeySchema(), cuts),))
    assert len(cuts) < most
    assert sum(replace(first, number=number).test(KeySchema())(key) for number in range(most)) == 1
