"""Each parser that we wrote, as a function of bytes that may raise only our own errors.

    python -m tests.fuzzing TARGET [libFuzzer's options]     # needs atheris

`test_fuzzing.py` runs every target on its seeds, and on the inputs in data/fuzz that once broke it.
"""

import contextlib
import io
import sys
import tempfile
from pathlib import Path

if __name__ == "__main__":
    import atheris

    instrumented = atheris.instrument_imports(include=["flowstate"])
else:
    instrumented = contextlib.nullcontext()

with instrumented:
    from flowstate.errors import FlowStateError
    from flowstate.flow import compression, order, vcdiff, yson
    from flowstate.flow.columns import Column
    from flowstate.flow.keys import KeySchema
    from flowstate.reporting import to_command_line
    from flowstate.values import codecs, differences, guess, json_view, key_text
    from flowstate.values.fields import FieldEdit
    from flowstate.values.files import key_files, records
    from flowstate.values.files.user_file import UserFile
    from flowstate.values.inputs import Text, payload_of
    from flowstate.values.proto import codec as _  # noqa: F401 - imported here to be instrumented.
    from flowstate.values.yson_codec import ColumnsCodec

DATA = Path(__file__).parent / "data"
ROWS = [case["row"] for case in yson.loads((DATA / "packed_rows.yson").read_bytes())]
CODECS = ["zstd_6", "zlib_6", "brotli_5", "lz4", "snappy", "lzma_1", "bzip2_9"]
ORDER = codecs.CodecChoice("proto", "order.proto:shop.Order", base=DATA).codec
TICKET = codecs.CodecChoice("proto", "ticket.proto:desk.Ticket", base=DATA).codec
COLUMNS = ColumnsCodec([Column("n", "uint8"), Column("d", "float"), Column("s", "utf8"), Column("a", "any")])
KEY = KeySchema(
    (Column("hash", "uint64", "farm_hash(user)"), Column("user", "string"), Column("day", "int64"))
)


def each(items):
    for item in items:
        yield item, contextlib.suppress(FlowStateError)


def fuzz_vcdiff(data):
    with contextlib.suppress(FlowStateError):
        vcdiff.decode(bytes(range(256)) * 8, data)


def fuzz_framing(data):
    with contextlib.suppress(FlowStateError):
        compression.decompressor(CODECS[data[0] % len(CODECS)] if data else "none")(data[1:])


def fuzz_guess(data):
    reading = guess.read(data, None)
    reading.codec.text(reading.value).encode()
    json_view.dumps_lines([reading.codec.view(reading.value)])
    for before in (None, b"\x08\x01"):
        "".join(differences.lines(before, data, (TICKET, TICKET), 80)).encode()


def fuzz_keys(data):
    text = data.decode(errors="surrogateescape")
    for schema, errors in each([KEY, KeySchema(), KeySchema((Column("a", "any"), Column("d", "double")))]):
        key = None
        with errors:
            key = [
                key_text.from_arguments(schema, text.split("\t"))
                if "\t" in text
                else key_text.from_text(schema, text)
            ]
        if key:
            assert order.encode(key_text.from_text(schema, key_text.line(schema, key[0]))) == order.encode(
                key[0]
            )


def fuzz_fields(data):
    text = data.decode(errors="surrogateescape")
    starts = [
        (codecs.YSON, b"{m={a=1u};l=[1;[2.]];s=<u=x>s;b=%true;z=#}"),
        (ORDER, b"\x12\x03\n\x01a"),
        (TICKET, b"\x20\x09\x12\x01\xe9"),
        (COLUMNS, b"{a=[1]}"),
    ]
    for (codec, payload), errors in each(starts):
        with errors:
            value = codec.decode(payload)
            codec.edit(value, FieldEdit.assign(text) if "=" in text else FieldEdit.unset(text))
            codec.encode(value)


def fuzz_values(data):
    for (codec, form), errors in each(
        [
            (codecs.YSON, None),
            (codecs.RAW, "json"),
            (ORDER, None),
            (ORDER, "yson"),
            (TICKET, None),
            (COLUMNS, None),
        ]
    ):
        with errors:
            payload_of(Text(data, form), codec, b"{n=1u;d=1.;l=[1]}")


def fuzz_import(data):
    for codec, errors in each([COLUMNS, codecs.YSON]):
        with errors, to_command_line(lambda warning: None):
            for record in records.read_records(UserFile(io.BytesIO(data)), "c/s", KEY, codec):
                order.encode(record.key)
                codec.encode(records.read_value(record.source, codec, None))
    for needs_names, errors in each([False, True]):
        with errors, to_command_line(lambda warning: None):
            list(key_files.read_key_lines(UserFile(io.BytesIO(data)), [KEY], needs_names))


def _cells(name):
    return [
        (row.get("format") or {}, yson.to_bytes(row[name])) for row in ROWS if row.get(name) not in (None, "")
    ]


PATCHES = [patch[patch.find(b"\xd6\xc3\xc4") :] for _, patch in _cells("compressed_patch")]
FRAMES = [
    bytes([CODECS.index(name)]) + data
    for form, data in _cells("compressed")
    if (name := form.get("compression")) in CODECS
]
TARGETS = {
    "vcdiff": (fuzz_vcdiff, PATCHES),
    "framing": (fuzz_framing, FRAMES),
    "guess": (fuzz_guess, [b"\x08\x01\x12\x05\n\x03Ann\x1b\x08\x01\x1c", b"<a=1>{b=[%nan;1u]}"]),
    "keys": (
        fuzz_keys,
        [
            b'["ann", 7]',
            b"{user=ann;day=-7}",
            b'{"$stored": "[1u;#]"}',
            b'[{"$bytes": "/w=="}, 1.5]',
            b"ann\t7",
        ],
    ),
    "fields": (
        fuzz_fields,
        [
            b"m/a=2",
            b"l/1/end=[1]",
            b's/@u="y"',
            b"items.0.name=x",
            b"counts/a=1",
            b'slots/1={name: "a"}',
            b"at=2030-01-01T00:00:00Z",
            b"a/0",
            b"[desk.twins].end.stage=DONE",
            b"due=2030-01-01 00:00:00.5+0200",
            b'tags=["a"]',
        ],
    ),
    "values": (
        fuzz_values,
        [
            b'{"n": 1, "d": {"$double": "nan"}, "a": {"$attributes": {"a": 1}, "$value": 1}}',
            b"{n=1;s=x}",
            b'{"blob": "YQ==", "limit": "1e3", "scores": {"1": 2}, "notes": {"a": [1]}, "stage": 1}',
            b'body: "\\351" labels { key: "\\377" }',
            b'items { name: "a" } extra { [type.googleapis.com/shop.Item] {} }',
            b'{"at": "2030-01-01T00:00:00Z", "counts": {"a": 1}}',
        ],
    ),
    "import": (
        fuzz_import,
        [
            b'title\n\nUser;day;n;d;a\r\nann;1;2;1,5;"[1]"\n',
            b"user,day,value\nann,1,{a=1}",
            b'[{"key": ["a", 1], "value": {"n": 1}}]',
            b"{key=[a;1];value={s=x}};\n",
            "user\tday\nann\t1".encode("utf-16"),
        ],
    ),
}

if __name__ == "__main__":
    target, seeds = TARGETS[sys.argv[1]]
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(seeds):
            Path(corpus, str(number)).write_bytes(seed)
        atheris.Setup([sys.argv[0], corpus, "-timeout=10", *sys.argv[2:]], target)
        atheris.Fuzz()
