"""What is sent to a worker arrives as it was."""

import dataclasses
import json
from datetime import timedelta, timezone

import pytest
from hypothesis import given
from hypothesis import strategies as st

import flowstate
from flowstate.flow import yson
from flowstate.workers import portable
from tests import strategies

PLAIN = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(st.characters())
    | st.binary()
    | st.datetimes(timezones=st.sampled_from([None, timezone.utc])).map(lambda time: time.replace(fold=0))
    | st.timedeltas(max_value=timedelta(days=9999))
    | st.builds(flowstate.Text, st.binary(), st.sampled_from([None, "raw"]))
)
PYTHON = st.recursive(
    PLAIN,
    lambda inner: (
        st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text() | st.integers(), inner)
    ),
    max_leaves=6,
)


def sent(value):
    return portable.from_bytes(portable.to_bytes(value))


@given(PYTHON)
def test_python_values_keep_their_types(value):
    assert repr(sent(value)) == repr(value)


@given(strategies.values)
def test_yson_values_keep_their_types(value):
    assert yson.same(sent(value), value)


def test_a_message_goes_with_its_schema(cli):
    message = flowstate.load_proto("profile.proto:shop.Profile")(count=5, name="Ann")
    assert (sent(message).count, sent(message).SerializeToString()) == (5, message.SerializeToString())


def test_no_code_is_sent_or_built():
    @dataclasses.dataclass
    class Mine:
        pass

    for value in (print, Mine()):
        with pytest.raises(flowstate.UsageError, match="cannot be sent"):
            portable.to_bytes(value)
    with pytest.raises(flowstate.UsageError, match="not one of flowstate's"):
        portable.from_bytes(json.dumps(["dataclass", "subprocess", "Popen", ["dict"]]).encode())
