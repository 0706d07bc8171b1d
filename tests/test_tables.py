import pytest
from hypothesis import given
from hypothesis import strategies as st

from mtl_sed.annotations import read_durations, read_events, read_tags, write_events
from mtl_sed.errors import UserError
from mtl_sed.labels import Event

HEADER = "filename\tonset\toffset\tevent_label\n"
CLEAN = HEADER + "a.wav\t0.5\t1.25\tRunning_water\na.wav\t2\t3\tDog\nb.wav\t\t\t\n"
CLASSES = ["Dog", "Running_water"]
EXPECTED = {"a.wav": (Event("Dog", 2, 3), Event("Running_water", 0.5, 1.25)), "b.wav": ()}


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        path = tmp_path / "labels.tsv"
        path.write_bytes(text.encode(encoding))
        return path

    return save


VARIANTS = {
    "clean": CLEAN,
    "commas": CLEAN.replace("\t", ","),
    "semicolons and decimal commas": CLEAN.replace("\t", ";").replace("0.5", "0,5").replace("1.25", "1,25"),
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "title": "Kitchen, take 2\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\t\t\t\n\n"),
    "spaces": CLEAN.replace("\t", " \t "),
    "header case": CLEAN.replace(HEADER, "FileName\tONSET\tOffset\tEvent Label\n"),
    "label case": CLEAN.replace("Dog", "DOG").replace("Running_water", "running water"),
    "short row": CLEAN.replace("b.wav\t\t\t", "b.wav"),
    "NA from R": CLEAN.replace("b.wav\t\t\t", "b.wav\tNA\tNA\tNA"),
    "quotes": CLEAN.replace("a.wav", '"a.wav"'),
    "joined files": CLEAN + CLEAN,
    "other columns": ",event_label,offset,onset,filename\n0,Dog,3,2,a.wav\n1,Running_water,1.25,.5,a.wav\n2,,,,b.wav\n",
}


@pytest.mark.parametrize("text", VARIANTS.values(), ids=VARIANTS)
def test_a_table_reads_the_same_however_it_was_saved(saved, text):
    assert read_events(saved(text), CLASSES) == EXPECTED


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("c.wav\t3\t2\tDog", "the offset 2 is before its onset 3"),
        ("c.wav\t-1\t2\tDog", "the onset -1 is negative"),
        ("c.wav\t1\t2\tDgo", "unknown label 'Dgo'"),
        ("c.wav\t1\t2\t", "the label is empty"),
        ("c.wav\t\t2\tDog", "onset must be a number"),
        ("c.wav\t1\tinf\tDog", "offset must be a number"),
        ("c.wav\t1\t1,500\tDog", "offset '1,500' is ambiguous"),
        ("\t1\t2\tDog", "the filename is empty"),
        ("Checked twice", "'Checked twice' is not a row"),
        ("c.wav\t1\t2\tDog\tCat", "more cells"),
    ],
)
def test_a_bad_row_is_named(saved, row, message):
    with pytest.raises(UserError, match=rf"labels\.tsv, line 7: {message}"):
        read_events(saved(f"Title\n{CLEAN}\n{row}\n"), CLASSES)


@pytest.mark.parametrize(
    ("text", "encoding", "message"),
    [
        ("", "utf-8", "needs a header"),
        (CLEAN.replace("onset", "begin"), "utf-8", "needs a header with the columns filename, onset"),
        (CLEAN, "utf-16", "not UTF-8"),
        (CLEAN.replace("a.wav", '"a.wav', 1), "utf-8", "quotation mark"),
        (CLEAN + "b.wav\t1\t2\tdog\n", "utf-8", "line 5: 'dog' is spelt 'Dog' on line 3"),
    ],
)
def test_an_unreadable_table_is_explained(saved, text, encoding, message):
    with pytest.raises(UserError, match=message):
        read_events(saved(text, encoding))


def test_tags(saved):
    text = 'filename,event_labels\na.wav,"Dog, running_water"\nb.wav,\nc.wav,Dog\nc.wav,Running_water\n'
    assert read_tags(saved(text), CLASSES) == {"a.wav": set(CLASSES), "b.wav": set(), "c.wav": set(CLASSES)}


def test_conflicting_durations_are_refused(saved):
    with pytest.raises(UserError, match=r"line 3: a\.wav has another duration"):
        read_durations(saved("filename\tduration\na.wav\t10\na.wav\t9\n"))


@given(st.from_regex(r'[aé][a-z,;"\t =]{0,6}z', fullmatch=True), st.floats(0, 1e4), st.floats(1e-3, 1e3))
def test_written_events_read_back_exactly(tmp_path_factory, text, onset, length):
    path, events = (
        tmp_path_factory.mktemp("table") / "events.tsv",
        {text: (Event(text, onset, onset + length),), "b": ()},
    )
    write_events(path, events)
    assert read_events(path) == events
