import pytest

from flowstate.errors import UsageError
from flowstate.values.fields import FieldEdit
from tests.harness import P
from tests.values.tickets import OPTION, PLACES, TICKET


def after(payload, *arguments):
    ticket = TICKET.decode(payload)
    TICKET.edit_each(ticket, list(map(FieldEdit.assign, arguments)))
    return ticket


@pytest.mark.parametrize("place", PLACES)
def test_two_edits_cannot_share_a_oneof(place):
    path, put, _ = PLACES[place]
    with pytest.raises(UsageError, match=r"queue.*agent"):
        after(put(b""), f"{path}agent=ann", "body=x", f"{path}queue=NEW")


@pytest.mark.parametrize(
    "arguments",
    [
        ("parent.agent=ann", "parent/queue=OPEN"),
        ('parent={"agent": "ann"}', "parent/queue=OPEN"),
        ("copies/end/agent=ann", "copies/-1/queue=OPEN"),
    ],
)
def test_a_oneof_is_known_however_its_path_is_spelled(arguments):
    with pytest.raises(UsageError, match="oneof"):
        after(b"", *arguments)


def test_an_edit_replaces_the_stored_member_and_each_message_has_its_own_oneof():
    stored = after(b"", "agent=ann").SerializeToString()
    ticket = after(stored, "copies/end/agent=bob", "copies/end/queue=NEW", "queue=NEW", "queue=DONE")
    assert TICKET.view(ticket) == {"queue": "DONE", "copies": [{"agent": "bob"}, {"queue": "NEW"}]}


def test_set_writes_nothing_for_two_members_of_a_oneof(cli, shop):
    cli(
        "set",
        P,
        "word-state-v2",
        "k",
        *OPTION,
        "--field",
        "agent=a",
        "--field",
        "queue=NEW",
        "--commit",
        status=2,
    )
    assert shop.cluster.rows_written == 0
