"""A proto2 message with a field of every sort, and payloads that its own class could not make."""

from flowstate.values.codecs import CodecChoice
from flowstate.values.fields import FieldEdit
from tests.shop import DATA

TICKET = CodecChoice("proto", "ticket.proto:desk.Ticket", base=DATA).codec
Ticket = type(TICKET.decode(b""))
OPTION = ("--proto", f"{DATA}/ticket.proto:desk.Ticket")
URL = "type.googleapis.com/desk.Ticket"


def nested(number, data):
    tag = number << 3 | 2
    return bytes([tag] if tag < 128 else [tag & 127 | 128, tag >> 7]) + bytes([len(data)]) + data


# For each place that a message can be in: its path, and how to put a payload and a JSON object there.
PLACES = {
    "top": ("", lambda data: data, lambda node: node),
    "child": ("parent/", lambda data: nested(8, data), lambda node: {"parent": node}),
    "list": ("copies/0/", lambda data: nested(21, data), lambda node: {"copies": [node]}),
    "map": (
        "links/k/",
        lambda data: nested(9, nested(1, b"k") + nested(2, data)),
        lambda node: {"links": {"k": node}},
    ),
    "extension": ("[desk.twins]/0/", lambda data: nested(102, data), lambda node: {"[desk.twins]": [node]}),
    "any": (
        "extra/",
        lambda data: nested(10, nested(1, URL.encode()) + nested(2, data)),
        lambda node: {"extra": {"@type": URL} | node},
    ),
}


def edited(payload, *edits):
    """The payload after edits, each a FieldEdit, `PATH=V`, or a path to unset."""
    message = TICKET.decode(payload)
    for edit in edits:
        if isinstance(edit, str):
            edit = FieldEdit.assign(edit) if "=" in edit else FieldEdit.unset(edit)
        TICKET.edit(message, edit)
    return TICKET.encode(message, payload)
