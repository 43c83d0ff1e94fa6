import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flowstate.flow import plain_yson, text, yson
from tests.strategies import scalars, values


@given(values, st.booleans())
def test_a_value_survives_its_encoding(value, binary):
    assert yson.same(yson.loads(yson.dumps(value, binary)), value)


@given(values)
def test_text_for_people_parses_back_and_holds_no_control_character(value):
    for shown in (text.one_line(value), text.pretty(value, expand=True)):
        assert yson.same(yson.loads(shown.encode()), value)
        assert not text.UNSAFE_CHARACTER.search(shown)


@given(st.lists(values, max_size=4))
def test_bulk_encoding_equals_encoding_one_by_one(items):
    assert yson.dumps_each(items) == [yson.dumps(item, binary=True) for item in items]


@given(
    st.lists(
        st.sampled_from(
            [b"1", b"1;2", b"", b'"', b"[", b"]", b"1;", b"{a=1}", b"<a=1>", b"1\0x", b"\x01\x20"]
        )
    )
)
def test_a_corrupt_payload_never_shifts_its_neighbours(payloads):
    good = {b"1": 1, b"{a=1}": {"a": 1}}
    found = [None if isinstance(value, yson.YsonError) else value for value in yson.loads_each(payloads)]
    assert found == [good.get(payload) for payload in payloads]


def test_rows_are_written_from_columns_whatever_their_names():
    data = yson.dumps_rows(["100%", "b"], [["%b", "%b"], [1, None]])
    assert yson.loads_rows(data) == [{"100%": "%b", "b": 1}, {"100%": "%b", "b": None}]


@given(st.lists(values, min_size=1, max_size=4), st.sampled_from(["payload", "%b"]))
def test_rows_are_the_same_whether_or_not_their_cells_are_alike(cells, name):
    keys = [[yson.Uint64(index), "%b", [], str(index)] for index in range(len(cells))]
    columns = {
        "key": keys,
        "ragged key": [key[:index] for index, key in enumerate(keys)],
        "envelope": [{name: cell} for cell in cells],
        "other names": [{str(index): cell} for index, cell in enumerate(cells)],
        "any": cells,
    }
    data = yson.dumps_rows(list(columns), list(columns.values()), ["key", "ragged key"])
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    assert yson.same(yson.loads_rows(data), rows)


@pytest.mark.parametrize("other", [b"1u", b"1.", b"%true", b'"1"', b"<a=1>1", b"[1]"])
def test_values_of_different_types_differ(other):
    assert not yson.same(1, yson.loads(other))


def test_a_value_that_holds_itself_is_refused_before_it_reaches_the_writer():
    looped = {"a": []}
    looped["a"] += [(looped,), looped]
    with pytest.raises(yson.YsonError, match="nests deeper"):
        yson.check_depth(looped)


@pytest.mark.parametrize(
    "place",
    [lambda names: names, lambda names: [{"a": (names,)}], lambda names: yson.with_attributes(1, names)],
)
def test_a_name_given_as_bytes_and_as_str_is_refused(place):
    yson.check_depth(place({"да": 1, b"other": 2, yson.from_bytes(b"\xff"): 3}))
    with pytest.raises(yson.YsonError, match="twice"):
        yson.check_depth(place({"да": 1, "да".encode(): 2}))


_ascii = st.text(st.sampled_from("ab ;=?{%'") | st.characters(max_codepoint=127), max_size=4)
_nearly_plain = st.recursive(
    scalars | _ascii | st.integers() | st.floats() | st.floats(-1e17, 1e17) | st.binary(max_size=2),
    lambda items: st.lists(items, max_size=3) | st.dictionaries(_ascii, items, max_size=3),
    max_leaves=4,
)


@settings(max_examples=1000)
@given(_nearly_plain | values)
def test_the_short_way_to_text_gives_the_library_s_bytes_or_nothing(value):
    data = plain_yson.dumps(value, 10)
    assert data is None or data == yson.dumps(value)


def test_a_plain_value_takes_the_short_way():
    payload = b'{"a"=[-1;2u;1.;-0.;0.0001;%true;%false;#;"x y";];"b"={};}'
    assert plain_yson.dumps(yson.loads(payload), 2) == payload


@pytest.mark.parametrize(
    "value",
    [[[[]]], 2**63, 1e16, 1e-5, '"', "\\", "\n", "да", "\ud800", {'"': 1}, {1: 1}, {b"a": 1}, (1,)],
    ids=ascii,
)
def test_any_other_value_is_left_to_the_library(value):
    assert plain_yson.dumps(value, 2) is None
