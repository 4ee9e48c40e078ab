"""A file as people save it must give the tokens of a clean one, or a message with its line."""

import bz2
import csv
import gzip
import io
import json
import lzma
import tracemalloc

import pyarrow
import pyarrow.ipc
import pyarrow.parquet
import pytest

from plait.errors import InputError
from plait.formats import json_rows
from plait.formats.row import ROW_LIMIT
from plait.labels import find_labels

ROWS = [
    {"prompt": 'the "cat", it\'s; naïve', "completion": " sat\n\n日本語 🙂"},
    {"prompt": "12345\t|", "completion": "=="},
    {"prompt": "prompt", "completion": "{[\\"},
]


def lines(rows=ROWS, **options):
    return "".join(json.dumps(row, ensure_ascii=False, **options) + "\n" for row in rows)


def table(header=("prompt", "completion"), more=(), **dialect):
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n", **dialect)
    writer.writerows([header, *([*row.values(), *more] for row in ROWS)])
    return text.getvalue()


def columnar(open_writer, rows=ROWS, metadata=None):
    file, data = io.BytesIO(), pyarrow.Table.from_pylist(rows, metadata=metadata)
    with open_writer(file, data.schema) as writer:
        writer.write_table(data)
    return file.getvalue()


def write(path, contents):
    path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return path


FILES = {
    "bom.jsonl": lines().encode("utf-8-sig") + b"\n \n",
    "joined.jsonl": b"".join(lines([row]).encode("utf-8-sig") for row in ROWS),
    "utf-16.jsonl": lines().replace("\n", "\r\n").encode("utf-16"),
    "unmarked.jsonl": lines().encode("utf-16-be"),
    "lines.json": lines().rstrip(),
    "lines.txt": lines(),
    "indented.jsonl": lines(indent=2),
    "keys.jsonl": lines().replace('"prompt":', '"id": 1, " Prompt":'),
    "array.json": json.dumps(ROWS),
    "array.jsonl": json.dumps(ROWS, indent=1),
    "a.jsonl.gz": gzip.compress(lines().encode()),
    "gzip.jsonl": gzip.compress(lines().encode()),
    "a.json.xz": lzma.compress(json.dumps(ROWS).encode()),
    "a.csv.bz2": bz2.compress(table().encode()),
    "a.csv": table(),
    "windows.CSV": table().replace("\n", "\r\n").encode("utf-8-sig"),
    "mac.csv": table().replace("\n", "\r"),
    "semicolons.csv": "sep=;\n" + table(delimiter=";") + ";\n\n",
    "header.csv": table(["PROMPT ", "Completion", "id", ""], more=[1, ""], quoting=csv.QUOTE_ALL),
    "title.csv": 'Text\n"Cats, 2024",\n\n' + table(),
    "a.tsv": table(delimiter="\t"),
    "excel.txt": table(delimiter="\t").replace("\n", "\r\n").encode("utf-16"),
    "a.parquet": columnar(pyarrow.parquet.ParquetWriter),
    "parquet": columnar(pyarrow.parquet.ParquetWriter),
    "stream.arrow": columnar(pyarrow.ipc.new_stream),
    "file.arrow": columnar(pyarrow.ipc.new_file),
}


@pytest.mark.parametrize("name", FILES)
def test_same_tokens_as_a_clean_file(model, prepare, tmp_path, monkeypatch, name):
    folder = model("gpt2")
    expected = prepare(folder, ROWS).records
    monkeypatch.setattr(json_rows, "BLOCK", 7)  # so that rows cross the window's edge
    assert len(expected) == len(ROWS)
    assert prepare(folder, write(tmp_path / name, FILES[name])).records == expected


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("a.txt", "the cat\r\n\r\nsat, 🙂\r\n".encode("utf-16")),
        ("a.txt.gz", gzip.compress("the cat\n\nsat, 🙂\n".encode("utf-8-sig"))),
    ],
    ids=["utf-16", "gzip"],
)
def test_plain_text(model, prepare, tmp_path, name, contents):
    folder, clean = model("gpt2"), write(tmp_path / "clean.txt", "the cat\n\nsat, 🙂\n")
    assert (
        prepare(folder, write(tmp_path / name, contents)).records == prepare(folder, clean).records
    )


@pytest.mark.parametrize(
    ("name", "contents", "rows"),
    [
        ("a.csv", 'text\na, b; c\n"d, ""e"""\n', [{"text": "a, b; c"}, {"text": 'd, "e"'}]),
        ("a.tsv", 'id\ttext\n1\t"a" b\n2\t"c\n', [{"text": '"a" b'}, {"text": '"c'}]),
        ("a.tsv", 'text\tid\n"a\t1\nb"\t2\n', [{"text": '"a'}, {"text": 'b"'}]),
        ("a.tsv", 'text\tid\n"a\n\tb"\t2\n', [{"text": "a\n\tb"}]),
        ("a.csv", "text,act,next\nHow?,question,answer\n", [{"text": "How?"}]),
        ("a.csv", "text,id,from,to\na,1,text,text\n", [{"text": "a"}]),
        ("a.csv", "id,text\n1,a|input|output\n", [{"text": "a|input|output"}]),
        ("a.csv", 'text\n"a\n|Input|Output|"\n', [{"text": "a\n|Input|Output|"}]),
        ("a.csv", "Source,Cats\nid,text\n1,a\n", [{"text": "a"}]),
        ("a.csv", "Type,Text\nprompt,completion\na,b\n", [{"prompt": "a", "completion": "b"}]),
        ("a.csv", "Source,web\ntext,2023\na,1\n", [{"text": "a"}]),
        ("a.csv", "id,Content\nid,text\n1,a\n", [{"text": "a"}]),
        ("a.tsv", '"Cats\nid\ttext\n1\ta\n', [{"text": "a"}]),
        ("a.csv", "Text,2024\nprompt,completion\na,b\n", [{"prompt": "a", "completion": "b"}]),
        ("a.csv", 'id, text\n1, "a, b"\n', [{"text": "a, b"}]),
        ("a.csv", 'Input IDs,id\n"[1, 2]",7\n', [{"input_ids": [1, 2]}]),
    ],
)
def test_cells(model, prepare, tmp_path, name, contents, rows):
    folder = model("gpt2")
    assert (
        prepare(folder, write(tmp_path / name, contents)).records == prepare(folder, rows).records
    )


def test_a_float32_answer_has_its_shortest_spelling(model, prepare, tmp_path):
    folder, rows = model("gpt2"), [{"question": "cat", "answer": x} for x in (0.1, None, 3.0)]
    schema = pyarrow.schema({"question": pyarrow.string(), "answer": pyarrow.float32()})
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows, schema), tmp_path / "a.parquet")
    assert prepare(folder, tmp_path / "a.parquet").records == prepare(folder, rows).records


@pytest.mark.parametrize(("time", "unit"), [(1700000000123456789, "ns"), (2**60, "us")])
def test_a_time_that_python_lacks_matters_only_if_it_is_read(model, prepare, tmp_path, time, unit):
    folder, path = model("gpt2"), tmp_path / "a.parquet"
    times = pyarrow.array([time], pyarrow.timestamp(unit))
    pyarrow.parquet.write_table(pyarrow.table({"text": ["cat"], "made": times}), path)
    assert prepare(folder, path).records == prepare(folder, [{"text": "cat"}]).records
    with pytest.raises(InputError, match=r'row 1: .*a string "made"'):
        prepare(folder, path, text="made")


def test_minus_one_beside_stored_class_names_is_no_label(model, prepare, tmp_path):
    features = {"info": {"features": {"label": {"names": ["yes", "no"]}}}}
    rows = [{"text": "cat", "label": label} for label in (-1, 1)]
    contents = columnar(pyarrow.parquet.ParquetWriter, rows, {"huggingface": json.dumps(features)})
    result = prepare(model("bert"), write(tmp_path / "a.parquet", contents), task="classification")
    assert (result.places, result.skipped) == (["row 2"], {"with no label": 1})


def test_plain_text_says_that_it_has_no_column_for_a_flag(model, prepare, tmp_path):
    folder, path = model("gpt2"), write(tmp_path / "a.txt", "id,body\n1,cat\n")
    assert "has no columns" in prepare(folder, path, text="body").forms[0]
    assert prepare(folder, path).forms == []


def test_json_may_omit_what_a_table_leaves_empty(model, prepare):
    folder, whole = model("gpt2"), {"id": 1, "question": "the", "answer": "cat"}
    result = prepare(folder, [{"question": "the"}, whole, {"id": 3, "answer": "cat"}])
    assert result.places == ["line 2"]
    assert result.skipped == {"with no answer": 1, "with no prompt": 1}
    with pytest.raises(InputError, match=r'line 2: .*"anwser"'):
        prepare(folder, [whole, {"question": "the", "anwser": "cat"}])


def test_prose_is_not_a_table(model, prepare, tmp_path):
    folder, text = model("gpt2"), "Pictures, text, and more\ntext,text\n"
    first, last = prepare(folder, write(tmp_path / "a.txt", text)).records
    (whole,) = prepare(folder, [{"text": text}]).records
    assert first["input_ids"] + last["input_ids"] == whole["input_ids"]


def test_a_table_counts_what_is_not_a_row(model, prepare, tmp_path):
    path = write(tmp_path / "a.csv", 'Cats\nquestion,answer\n"a\nb",c\n,\nquestion,answer\nd,\ne,f')
    result = prepare(model("gpt2"), path)
    assert result.places == ["line 3", "line 8"]
    reasons = ["above the header", "with no text", "repeating the header", "with no answer"]
    assert result.skipped == dict.fromkeys(reasons, 1)


GOOD = '\ufeff{"text": "cat"}\r\n\r\n'
BROKEN = {
    "cut.jsonl": (GOOD + '{"text": "the', "line 3: .*truncated"),
    "open.jsonl": (GOOD + '{"text": "a"\n{"text": "b"}', "line 3: .*invalid.* line 4"),
    "string.jsonl": (GOOD + '"text"', "line 3: this is not a JSON object"),
    "latin.jsonl": (GOOD.encode() + b'{"text": "\xe9"}', "line 3: .*UTF-8"),
    "deep.jsonl": (GOOD + '{"text": "a", "b": ' + "[" * 64 + "]" * 64 + "}", "line 3: .*64 levels"),
    "deeper.jsonl": (GOOD + '{"text": ' + "[" * 10**6, "line 3: .*64 levels"),
    "nan.json": ('[{"input_ids": [NaN]}]', "line 1: .*more than integers"),
    "cut.json": ('[{"text": "a"},\n', "line 2: .*no closing"),
    "one-line.json": ('[{"text": "a"}, {"text": 1}]', "line 1, row 2: .*string"),
    "wide.csv": ("id,text\n1,a\n2,b, c\n", "line 3: the header has 2 cells and this row has 3"),
    "narrow.csv": ("id,text\n1\n", "line 2: the header has 2 cells and this row has 1"),
    "quote.csv": ('id,text\n1,"a\n2,b\n', "line 2: a quoted cell does not end"),
    "twice.csv": ("text,text\na,b\n", "line 1: .*could both"),
    "unknown.csv": ("a;b\n1;2\n", 'line 2: .*the columns are "a", "b"'),
    "numbered.csv": ("id,type,body\n1,text,a\n2,code,b\n", 'line 2: .*the columns are "id"'),
    "typed.csv": ("type,body\ntext,a\ntext,b\n", 'line 2: .*the columns are "type"'),
    "pandas.json": ('{"text": {"0": "a", "1": "b"}}', 'line 1: .*orient="records"'),
    "latin.txt": (b"a\nb \xe9", "line 2: .*UTF-8"),
    "half.txt": ("a\n\ud83d b".encode("utf-16", "surrogatepass"), "line 2: .*UTF-16"),
    "binary.txt": (b"\x7fELF\x02\x01\x01\0\0\0\0\x03", "line 1: .*binary"),
    "cut.txt.gz": (gzip.compress(b"the cat" * 10**5)[:-9], "truncated"),
    "cut.parquet": (FILES["a.parquet"][:-9], "truncated"),
    "book.csv": (b"PK\x03\x04", "workbook"),
    "pointer.parquet": ("version https://git-lfs", "git lfs pull"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_file_is_named(model, prepare, tmp_path, name):
    contents, cause = BROKEN[name]
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        prepare(model("gpt2"), write(tmp_path / name, contents))


@pytest.mark.parametrize(("name", "start"), [("a.jsonl", '\n{"text": "'), ("a.csv", "text\n")])
def test_an_endless_row_is_refused_in_bounded_memory(model, prepare, tmp_path, name, start):
    path = write(tmp_path / name, gzip.compress(start.encode()) + gzip.compress(b"a" * 2**20) * 999)
    folder = model("gpt2")
    tracemalloc.start()
    with pytest.raises(InputError, match=r"line 2: .*limit of 16 MiB"):
        prepare(folder, path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 8 * ROW_LIMIT


def test_finds_labels(tmp_path):
    def labels(name, contents, **columns):
        return tuple(find_labels(write(tmp_path / name, contents), columns))

    assert labels("a.csv", "text,label\na,1.0\nb,-1\nc,\nd,1") == (["1", "-1"], False)
    assert labels("a.csv", "a,b\nx,y", text="a", label="b") == (["y"], False)
    assert labels("a.json", '[{"input_ids": [1], "label": 2}]') == (["0", "1", "2"], False)
    assert labels("a.json", '[{"input_ids": [1], "labels": 1}]') == (["0", "1"], False)
    assert labels("a.json", '[{"input_ids": [1], "labels": [1]}]') == ([], False)
    assert labels("a.json", '{"text": "a"} {"text": "b", "label": "y"}') == (["y"], False)
    assert labels("a.json", '{"input_ids": [1]} {"input_ids": [1], "label": 0}') == (["0"], False)
    assert labels("a.csv", "text\na") == labels("a.txt", "cat") == ([], False)

    features = {"info": {"features": {"label": {"names": ["pos", "neg"]}}}}
    rows, metadata = [{"text": "a", "label": 1}], {"huggingface": json.dumps(features)}
    declared = columnar(pyarrow.parquet.ParquetWriter, rows, metadata)
    assert labels("a.parquet", declared) == (["pos", "neg"], True)

    alike = dict.fromkeys(["No", "no.", "ｎｏ"], "nearly the same")
    for slip, cause in (alike | {"3": "a number"}).items():
        with pytest.raises(InputError, match=f"line 3: .*{cause}.*--labels"):
            labels("a.csv", f"text,label\na,no\nb,{slip}")


@pytest.mark.parametrize("inputs", [{"text": "cat"}, {"input_ids": [5]}], ids=["text", "ids"])
@pytest.mark.parametrize(
    ("declared", "classes", "expected"),
    [
        (["yes", "no"], ["NO", "YES"], "no"),
        (["1", "2"], ["1", "2"], "2"),
        (["yes", "nope"], ["no", "yes"], "nope"),  # which the engine refuses
        (["yes", "nope"], ["yes", "no"], "1"),
        (["yes", "no"], ["LABEL_0", "LABEL_1"], "1"),
    ],
)
def test_a_class_number_means_the_name_that_its_file_gives_it(
    model, prepare, tmp_path, inputs, declared, classes, expected
):
    features = {"info": {"features": {"label": {"names": declared}}}}
    rows, metadata = [inputs | {"label": 1}], {"huggingface": json.dumps(features)}
    path = write(tmp_path / "a.parquet", columnar(pyarrow.parquet.ParquetWriter, rows, metadata))
    folder = model("bert", config={"model_type": "llama", "id2label": dict(enumerate(classes))})
    (record,) = prepare(folder, path, task="classification").records
    assert str(record["label"]) == expected
