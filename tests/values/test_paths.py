"""A path that is shown can be pasted into --field."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowstate.errors import UsageError
from flowstate.flow import text, yson
from flowstate.values import differences, field_changes, fields
from flowstate.values.codecs import YSON
from flowstate.values.fields import FieldEdit
from tests import strategies
from tests.harness import WORDS, P, put_word
from tests.shop import add_words
from tests.values.tickets import OPTION, TICKET, Ticket, edited

ODD_TEXTS = (
    st.text('\\/=@.[]"-+* \t\n\r\0\x1b\xa0\u2028x41é', max_size=5)
    | st.sampled_from(["", "end", "0", "-1", "\\x41", '""', '\\""', "a.body", "[desk.twins]", "[a].b"])
    | st.text(max_size=5)
)
ODD_NAMES = (
    ODD_TEXTS | strategies.strings | ODD_TEXTS.map(lambda name: yson.from_bytes(name.encode() + b"\xff"))
)
INDEXES = st.integers(0, 2)
TICKET_STEPS = st.one_of(
    st.tuples(st.sampled_from(["parent", "extra"])),
    st.tuples(st.just("links"), ODD_TEXTS),
    st.tuples(st.sampled_from(["copies", "[desk.twins]"]), INDEXES),
)
TICKET_ENDS = st.one_of(
    st.tuples(st.sampled_from(["body", "[desk.remark]"])),
    st.tuples(st.just("labels"), ODD_TEXTS),
    st.tuples(st.just("scores"), st.integers(-5, 5)),
    st.tuples(st.just("parts"), INDEXES),
)


def shown_path(codec, before, after):
    """The path on the last line of a diff."""
    line = differences.lines(before, after, (codec, codec), 10_000)[-1]
    assert not text.UNSAFE_CHARACTER.search(line) and "\n" not in line
    return line[2:].partition(" = ")[0]


def counted_path(codec, before, after):
    found = []
    field_changes.find(*(codec.by_field(codec.decode(side)) for side in (before, after)), (), found)
    ((steps, _, _),) = found
    return fields.as_path(steps)


def yson_with(steps, value):
    for step in reversed(steps):
        value = [0] * step + [value] if isinstance(step, int) else {step: value}
    return value


def ticket_with(steps, end, number):
    ticket = Ticket()
    (name, *at), inner = (steps[0], ticket_with(steps[1:], end, number)) if steps else (end, None)
    extension = name.startswith("[") and Ticket.DESCRIPTOR.file.pool.FindExtensionByName(name[1:-1])
    field = ticket.Extensions[extension] if extension else getattr(ticket, name)
    if name == "extra":
        field.Pack(inner)
    elif name in ("parent", "links"):
        (field[at[0]] if at else field).CopyFrom(inner)
    elif steps:
        field.extend([Ticket()] * at[0] + [inner])
    elif name == "parts":
        field.extend([""] * at[0] + [str(number)])
    elif at:
        field[at[0]] = number if name == "scores" else str(number)
    elif extension:
        ticket.Extensions[extension] = str(number)
    else:
        ticket.body = str(number)
    return ticket


@given(st.lists(ODD_NAMES | ODD_TEXTS.map(fields.MessageKey) | INDEXES, min_size=1, max_size=4))
def test_a_printed_path_parses_back_to_its_steps(steps):
    for path in (fields.as_path(steps), fields.field_label(fields.as_path(steps))):
        parsed = map(fields.step_name, FieldEdit.assign(f"{path}=1").steps)
        assert list(map(yson.to_bytes, parsed)) == [
            yson.to_bytes(str(step) if isinstance(step, int) else step) for step in steps
        ]


@pytest.mark.parametrize(
    "name", ["a.b", "a b", "[0]", "7", "a=b", "a/b", "@at", "ключ", "c++", "a\tb", b"\xff"]
)
def test_every_view_shows_the_path_that_sets_the_field(cli, shop, name):
    name = name if isinstance(name, str) else yson.from_bytes(name)
    path = fields.field_label(fields.as_path((name,)))
    add_words(shop, 8)
    for key in (*(f"w{number}" for number in range(8)), "hello"):
        put_word(shop, key, yson.dumps({name: 1}))
    cli("snapshot", P, "before.flowstate")
    preview = cli("set", P, WORDS, "--all", "--field", f"{path}=2", "--plan", "p.plan").out
    cli("apply", "p.plan", "--commit")
    assert yson.same(yson.loads(shop.payload("counter", "/word-state", "hello")), {name: 2})
    assert f"  {path}  changed" in preview and f"+ {path} = 2" in preview
    assert f"  {path}  " in cli("history", "p.plan", "--stat").out
    assert f"  {path}  " in cli("stats", P, WORDS, "--fields").out
    assert f"+ {path} = 2" in cli("diff", "before.flowstate", P, status=1).out


@pytest.mark.parametrize("jobs", [(), ("--jobs", "2")])
def test_a_preview_spells_a_key_with_a_dot_alike_however_it_was_planned(cli, shop, jobs):
    for number in range(12):
        put_word(shop, f"w{number}", TICKET.encode(Ticket(links={"a.b": Ticket()})), "/word-state-v2")
    edit = ("--all", "--field", "links/a.b/body=x", *OPTION)
    assert r"  links/a\.b/body  added" in cli("set", P, "word-state-v2", *edit, "--dry-run", *jobs).out


def test_the_json_of_stats_names_a_field_and_not_its_path(cli, shop):
    put_word(shop, "hello", b'{"a/b"=1}')
    (field,) = cli.json("stats", P, WORDS, "--fields")["fields"]
    assert (field["field"], list(field)) == ("a/b", ["field", "keys", "bytes", "types"])


def test_an_error_in_json_names_the_path_of_its_field():
    with pytest.raises(UsageError, match=re.escape(r"At links/a\.b\/c: ")):
        TICKET.from_json({"links": {"a.b/c": 1}}, None)


@given(st.lists(ODD_NAMES | INDEXES, min_size=1, max_size=4))
def test_a_shown_yson_path_sets_its_field(steps):
    before, after = (yson.dumps(yson_with(steps, number)) for number in (1, 2))
    paths = [shown_path(YSON, before, after)]
    if not any(isinstance(step, int) for step in steps):  # Items are counted as their list.
        paths.append(counted_path(YSON, before, after))
        assert fields.printable(paths[1]) == paths[0]
    for path in paths:
        value = YSON.decode(before)
        YSON.edit(value, FieldEdit.assign(f"{path}=2"))
        assert yson.same(value, YSON.decode(after))


@given(st.lists(TICKET_STEPS, max_size=3), TICKET_ENDS)
def test_a_shown_protobuf_path_sets_its_field(steps, end):
    before, after = (TICKET.encode(ticket_with(steps, end, number)) for number in (1, 2))
    paths = [shown_path(TICKET, before, after)]
    if not any(step[0] in ("copies", "[desk.twins]", "parts") for step in (*steps, end)):
        paths.append(counted_path(TICKET, before, after))
        assert fields.printable(paths[1]) == paths[0]
    for path in paths:
        assert TICKET.same(TICKET.decode(edited(before, f"{path}=2")), TICKET.decode(after))


@given(ODD_TEXTS)
def test_the_path_of_an_added_message_adds_it_and_removes_it(key):
    before, after = (
        TICKET.encode(Ticket(links={name: Ticket() for name in names}))
        for names in (["k"], ["k", f"k{key}."])
    )
    for path in (shown_path(TICKET, before, after), counted_path(TICKET, before, after)):
        assert edited(before, FieldEdit.assign(f"{path}={{}}")) == after
        assert edited(after, FieldEdit.unset(path)) == before


@pytest.mark.parametrize(
    ("steps", "path"),
    [
        ((), ""),
        (("a-", 0, "example.com"), "a-/0/example.com"),
        (("a/b=c", "ann@home\\"), r"a\/b\=c/ann\@home\\"),
        (("a\tb",), "a\tb"),
        (("c++",), r"c+\+"),
        (("", yson.from_bytes(b"a/\xff")), r'\""/a\/\xFF'),
    ],
)
def test_the_spelling_that_scripts_read_is_fixed(steps, path):
    assert fields.as_path(steps) == path
