import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowstate import limits
from flowstate.errors import UsageError
from flowstate.values.files import documents, encoding, tabular
from tests.harness import PROFILE, WORDS, P, tally, word
from tests.shop import add_words

TOTALS = "user,day,hits,note\n зоя,1,5,007\nbob,2,6,\n"
RECORDS = [
    {"key": [" зоя", 1], "value": {"hits": 5, "note": "007"}},
    {"key": {"user": "bob", "day": 2}, "value": {"hits": 6}},
]
SAVED = {
    "plain": TOTALS.encode(),
    "excel": b"\xef\xbb\xbfsep=;\r\n" + TOTALS.replace(",", ";").replace("\n", "\r\n").encode(),
    "old mac": TOTALS.replace("\n", "\r").encode(),
    "unicode text": TOTALS.replace(",", "\t").encode("utf-16"),
    "utf-16 with no mark": TOTALS.encode("utf-16-le"),
    "titled": ("Totals, to fix\n\n" + TOTALS.replace("user,day", " User ,DAY") + ",,,\n\n").encode(),
    "reordered and padded": "note,hits,day,user,\n007, 5 , 1, зоя,\n,6.0,2,bob,".encode(),
    "repeated row": (TOTALS + "bob,2,06,\n").encode(),
    "array": json.dumps(RECORDS).encode(),
    "data frame": json.dumps(RECORDS).replace(": 6", ": 6.0").encode(),
    "indented lines": "\n".join(json.dumps(record, indent=1) for record in RECORDS).encode("utf-16"),
    "yson": '{key=[" зоя";1u];value={hits=5;note="007"}};\r\n{key=[bob;2];value={hits=6}};'.encode(),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_reads_like_a_clean_one(cli, shop, name):
    cli.commit("import", P, "totals", "-", stdin=SAVED[name])
    rows = {(row["user"], row["day"], row["hits"], row["note"]) for row in shop.totals.rows.values()}
    assert rows == {("ann", 7, 3, "new"), (" зоя", 1, 5, "007"), ("bob", 2, 6, None)}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"ann,1,6,again", "another value on line 2"),
        (b'bob,1,"1,5",', "decimals or thousands"),
        (b"bob,1,12.000,", "decimals or thousands"),
        (b"bob,1,1,5,x", "4 cells"),
        (b"bob,1.2E+19,1,", "spreadsheet"),
        (b"bob,1", "4 cells"),
        (b"bob,1,1,a\0b", "NUL"),
        (b",1,1,", "null"),
        (b'bob,1,1,"open', "quotes"),
        ("зоя,1,1,".encode("cp1251"), "encoding"),
    ],
)
def test_an_ambiguous_line_is_named_and_nothing_is_written(cli, shop, line, cause):
    done = cli(
        "import", P, "totals", "-", "--commit", stdin=b"user,day,hits,note\nann,1,5,\n" + line, status=2
    )
    assert "line 3" in done.err
    assert cause in done.err
    assert shop.cluster.rows_written == 0


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"user,day,hit\nann,1,5", 'Did you mean "hits"'),
        (b"user,day\nann,1", "no value column"),
        (b"ann,1,5", "no header"),
        (b'{"key": ["a", 1]}', '"value"'),
        (b'[{"key": ["a", 1], "value": {}}', "cut short"),
        (b'{"key": ["a", 1], "value": {}}\n{"key": ["a", 2], "value": {"hits": }}', "line 2"),
        (b"PK\x03\x04\x14\0", "workbook"),
    ],
)
def test_a_file_that_is_not_an_import_says_why(cli, content, cause):
    assert cause in cli("import", P, "totals", "-", "--commit", stdin=content, status=2).err


def test_csv_cells_are_typed_by_the_codec(cli, shop):
    cli.commit("import", P, "counter/profile", "-", *PROFILE, stdin=b"word,Count,address.city\nhello,5,Oslo")
    cli.commit("import", P, WORDS, "-", stdin=b"word,value\n007,{n=1u}")
    cli.commit("import", P, "sketch", "-", "--as", "raw", stdin=b'word,value\nk," 1\r\n"')
    assert shop.payload("counter", "/profile", "hello") == b'\x08\x05"\x06\n\x04Oslo\x98\x06\x07'
    assert shop.payload("counter", "/word-state", "007") == b'{"n"=1u;}'
    assert shop.payload("counter", "/sketch", "k") == b" 1\r\n"


@pytest.mark.parametrize(
    "content",
    [
        b"w1\nw2\n",
        b"\xef\xbb\xbfw1\r\n\r\nw2",
        b"Keys to fix\n\nWORD\nw1\nw2\nw1",
        b'Keys to fix\n""\nword\nw1\n"",""\nw2',
        b'"";" "\r\n"word"\r\nw1\r\nw2',
        b'""\t""\nw1\nw2\n""',
        b'""\n' * 60 + b"word\nw1\nw2",
        b'"sep=;"\nword\nw1\nw2',
        b"n;word\n1;w1\n2;w2",
        b'["w1"]\n{word=w2}',
        b"w1\nword\nw2",
        b"sep=;\nword\nw1\nw2",
        b"[w1] \n[w2] ",
    ],
)
def test_key_files(cli, shop, content):
    add_words(shop, 4)
    assert tally(cli.commit("clear", P, WORDS, "--keys", "-", stdin=content))["deleted"] == 2
    assert word(shop, "w1") is word(shop, "w2") is None


@pytest.mark.parametrize(
    "content",
    [
        b"w1,5\nw2,6",
        b"w1\n\nword\nw2",
        b'w1\n""\nword\nw2',
        b"new york\nword\nw1",
        b"new york,\nword,\nw1,",
        b"new york\nsan jose\nword",
        b'"caf\\u00e9"',
        b'{"state": "counter/sketch", "key": ["w1"]}',
    ],
)
def test_an_ambiguous_key_file_is_refused(cli, content):
    assert "line 1" in cli("clear", P, WORDS, "--keys", "-", "--commit", stdin=content, status=2).err


@given(
    st.lists(st.sampled_from(['""', '" "']) | st.just(""), min_size=1, max_size=3), st.sampled_from(",;\t")
)
def test_a_row_of_blank_cells_is_a_blank_line(cells, separator):
    blank = separator.join(cells)
    text = f'Keys to fix\n{blank}\nword\n""""\n{blank}\n"a\n""\nb"\n","\n{blank}'
    sheet = tabular.read_sheet([text], [["word"]], is_key_file=True)
    assert (sheet.header, list(sheet.rows)) == (["word"], [(4, ['"']), (6, ['a\n"\nb']), (9, [","])])


@pytest.mark.parametrize("start", [b"word,value\nk,", b'{"key": ["k"], "value": "'])
def test_a_line_past_the_limit_is_refused(cli, monkeypatch, start):
    monkeypatch.setattr(limits, "INPUT_BYTES", limits.MIB)
    assert "limit of 1 MiB" in cli("import", P, WORDS, "-", stdin=start + b"x" * 2 * limits.MIB, status=2).err


@given(
    st.lists(st.dictionaries(st.text('"\\[]{}a'), st.lists(st.text('"\\[]{}\n'))), max_size=4),
    st.integers(1, 5),
)
def test_documents_are_found_wherever_the_chunks_end(items, size):
    text = json.dumps(items, indent=1)
    chunks = [text[at : at + size] for at in range(0, len(text), size)]
    assert [json.loads(found) for _, found in documents.split(chunks, in_array=True)] == items


@given(
    st.text(st.characters(codec="utf-8", exclude_characters="\0")), st.sampled_from(["utf-8-sig", "utf-16"])
)
def test_a_text_is_read_exactly_and_its_stream_stays_open(text, name):
    stream = io.BytesIO(f"a{text}".encode(name))
    assert "".join(encoding.read_chunks(stream)) == f"a{text}"
    assert not stream.closed


@pytest.mark.parametrize(("name", "bad"), [("utf-8", b"\xff"), ("utf-16", b"\x00\xdc"), ("utf-16", b"a")])
def test_a_bad_byte_far_into_a_file_names_its_line(name, bad):
    with pytest.raises(UsageError, match="line 50001: the encoding"):
        encoding.to_utf8(("key\n" * 50_000).encode(name) + bad)


def test_the_config_names_codecs_relative_to_itself_and_options_win(cli):
    config = '[states."counter/profile"]\r\nproto = "../profile.proto:shop.Profile"\r\n[states.sketch]\r\nas = "raw"'
    cli.write("conf/f.toml", config.encode("utf-16"))
    assert cli.json("get", P, "counter/profile", "hello", "--config", "conf/f.toml")["name"] == "Ann"
    assert cli("get", P, "sketch", "hello", FLOWSTATE_CONFIG="conf/f.toml").stdout == b"\x08\x96\x01\xff\n"
    cli("get", P, "sketch", "hello", "--as", "yson", "--config", "conf/f.toml", status=5)


@pytest.mark.parametrize(
    "config", ["[states", "[state.x]", '[states.x]\nprotoo = "a"', '[states.x]\nas = "json"']
)
def test_a_wrong_config_is_named(cli, config):
    cli.write("flowstate.toml", config)
    assert "flowstate.toml" in cli("get", P, WORDS, "hello", status=2).err
