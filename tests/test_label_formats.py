import datetime
import json
import logging
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mtl_sed.core.errors import UserError
from mtl_sed.core.labels import Event, clip_name
from mtl_sed.io.annotations import read_annotations, read_events, tag_rows
from mtl_sed.io.label_formats.marks import Span
from mtl_sed.io.label_settings import DEFAULTS, LabelSettings
from mtl_sed.io.problems import Problems
from mtl_sed.io.timed_labels import TimedLabels
from mtl_sed.io.vocabulary import Vocabulary
from tests import label_files as made
from tests.factories import PROJECT
from tests.label_files import EVENTS, IN_TIME, WRITERS, write_workbook

SAMPLES = PROJECT.parent / "shared/data/samples/labels"
YARD = {"yard": EVENTS}
ONE_CLASS = {"yard": (Event("event", 3.5, 4), Event("event", 65.5, 67))}
SHEET = [("File", "Start", "End", "Label"), *(("yard.wav", a, b, label) for label, a, b in EVENTS)]


@pytest.fixture
def read(tmp_path):
    def read(name, text=None, saved_as="utf-8", **settings):
        if text is not None:
            (tmp_path / name).write_bytes(text.encode(saved_as))
        events = read_events(tmp_path / name, None, LabelSettings.parse(settings))
        return {clip_name(filename): found for filename, found in events.items()}

    return read


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-16", "\r\n")])
def test_each_tool_gives_the_same_events(read, name, encoding, newline):
    assert read(name, WRITERS[name](IN_TIME).replace("\n", newline), encoding) == YARD


@given(name=st.sampled_from(list(WRITERS)), data=st.data())
def test_a_damaged_file_gives_events_or_a_message(tmp_path_factory, name, data):
    text = WRITERS[name](IN_TIME)
    start, length = data.draw(st.integers(0, len(text))), data.draw(st.integers(0, 12))
    patch = data.draw(st.sampled_from(["", '"', "-", "nan", "null", "[]", "\t", "\n", "1e999", ":"]))
    (path := tmp_path_factory.getbasetemp() / name).write_text(text[:start] + patch + text[start + length :])
    try:
        assert all(0 <= e.onset < e.offset < 1e12 for events in read_events(path).values() for e in events)
    except UserError as error:
        assert name in str(error)


TABLES = {
    "a clock": "File,Start,End,Label\nyard.wav,0:03.5,0:04,Dog\nyard.wav,00:01:05.500,1:07,Cat\n",
    "a clock with commas": "File;Start;End;Label\nyard.wav;0:03,5;4;Dog\nyard.wav;1:05,5;1:07;Cat\n",
    "milliseconds": "file,start_ms,Duration (ms),label\nyard.wav,3500,500,Dog\nyard.wav,65500,1500,Cat\n",
    "two units": "file,start (s),duration [ms],label\nyard.wav,3.5,500,Dog\nyard.wav,65.5,1500,Cat\n",
    "no filenames": "start,length,class\n3.5,0.5,Dog\n65.5,1.5,Cat\n",
    "filenames under any name": "Aufnahme,start,end,class\nyard.wav,3.5,4,Dog\nyard.wav,65.5,67,Cat\n",
    "AudioSet": "segment_id\tstart_time_seconds\tend_time_seconds\tlabel\nyard\t3.5\t4\tDog\nyard\t65.5\t67\tCat\n",
    "Kaleidoscope": "FOLDER,IN FILE,OFFSET,DURATION,MANUAL ID\na,yard.wav,3.5,.5,Dog\na,yard.wav,65.5,1.5,Cat\n",
    "Sonic Visualiser": "TIME,VALUE,DURATION,LABEL\n3.5,1,0.5,Dog\n65.5,2,1.5,Cat\n",
    "ELAN": "Begin Time - hh:mm:ss.ms,Begin Time - msec,End Time - ss.msec,Annotation\n"
    "00:00:03.500,3500,4,Dog\n00:01:05.500,65500,67,Cat\n",
    "few-shot": "Audiofilename,Starttime,Endtime,Dog,Cat\nyard.wav,3.5,4,POS,NEG\nyard.wav,65.5,67,NEG,POS\n",
    "a system's confidence": "file,start,end,label,confidence\nyard.wav,3.5,4,Dog,0.2\nyard.wav,65.5,67,Cat,0.9\n",
}


@pytest.mark.parametrize("text", TABLES.values(), ids=TABLES)
def test_each_kind_of_table(read, text):
    assert read("yard.csv", text) == YARD


@pytest.mark.parametrize(
    ("text", "advice", "settings", "expected"),
    [
        ("3.5,.5,Dog\n65.5,1.5,Cat", "[onset,duration,label]", {"columns": ["onset", "duration", "label"]}, YARD),
        (
            "3.5\t1\t.5\tDog\n65.5\t2\t1.5\tCat",
            "[onset,_,duration,label]",
            {"columns": ["onset", "_", "duration", "label"]},
            YARD,
        ),
        (
            "Datei;Von;Bis;Art\nyard;3,5;4;Dog\nyard;65,5;67;Cat",
            "{filename:NAME,onset:NAME,offset:NAME,label:NAME}",
            {"columns": {"filename": "Datei", "onset": "Von", "offset": "Bis", "label": "Art"}},
            YARD,
        ),
        ("start,end,My pet\n3.5,4,Dog\n65.5,67,Cat", "{label:'My pet'}", {"columns": {"label": "my pet"}}, YARD),
        ("start,end,who\n3.5,4,Ann\n65.5,67,Bo", "{label:null}", {"columns": {"label": None}}, ONE_CLASS),
        ("offset,duration\n3.5,.5\n65.5,1.5", "{onset:offset}", {"columns": {"onset": "offset"}}, ONE_CLASS),
        ("start (ms),end\n3500,4000\n65500,67000", "milliseconds=true", {"milliseconds": True}, ONE_CLASS),
    ],
)
def test_an_ambiguous_table_shows_the_setting_that_settles_it(read, text, advice, settings, expected):
    with pytest.raises(UserError) as error:
        read("yard.csv", text)
    assert advice in str(error.value)
    assert read("yard.csv", text, **settings) == expected


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "start,end\n0:61,2:00\n", "line 2: onset must be a number or a time such as"),
        ("a.csv", "start,duration\n3,-1\n", "line 2: the duration -1 is negative"),
        ("a.csv", 'start (ms),end (ms)\n500,"3,500"\n', "line 2: '3,500' milliseconds is ambiguous"),
        ("a.tsv", "segment_id\tstart\tend\tlabel\tpresent\na\t0\t1\tDog\tNOT_PRESENT\n", "NOT_PRESENT"),
        ("a.csv", "start,end,Q\n0,1,POS\n1,2,NEG\n2,3,PSO\n", "line 4: Q must be POS, NEG or UNK"),
        ("a.rttm", "SPEAKER a b 1 0 1 <NA> <NA> Ann <NA> <NA>\n", "line 1: 11 fields"),
        ("a.TextGrid", made.textgrid({"a": IN_TIME}, short=True)[:-12], "cut short at 65.5 s"),
        ("a.TextGrid", made.textgrid({"a": [Event("Dog", -0.5, 1)]}), "the time -0.5 is negative"),
        ("a.eaf", made.eaf({"a": IN_TIME}).replace(' TIME_VALUE="4000"', ""), "annotation 1 .* is not aligned"),
        ("a.eaf", '<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>', "declares XML entities"),
        ("a.json", '{"name": "settings"}', "not an export of audio tasks"),
        ("a.json", "[" * 200_000, "cannot be read as Label Studio's JSON"),
        ("a.jams", made.jams(EVENTS, "beat", len), "no annotation whose values are labels"),
        ("a.sv", "", "Export Annotation Layer"),
        ("a.xlsx", "filename,onset", "cannot be read as a workbook"),
    ],
    ids=lambda value: value[:12],
)
def test_a_file_that_cannot_be_read_rightly_is_refused(read, name, text, message):
    with pytest.raises(UserError, match=message):
        read(name, text)


def test_another_code_page_is_refused_or_shown_until_it_is_named(read, caplog):
    text = "start,end,label\n1,2,{}\n"
    with pytest.raises(UserError, match=r"reads 'ñîáàêà'.*dataset\.encoding=cp1251"):
        read("a.csv", text.format("собака"), "cp1251")
    with caplog.at_level(logging.INFO):
        read("a.csv", text.format("kočka"), "cp1250")
    assert "If 'koèka' is wrong" in caplog.text
    for label, encoding in (("собака", "windows-1251"), ("kočka", "cp1250"), ("犬の声", "shift_jis")):
        for saved_as in (encoding, "utf-8"):
            assert read("a.csv", text.format(label), saved_as, encoding=encoding) == {"a": (Event(label, 1, 2),)}


def test_labels_keep_their_quotes_and_have_one_form_of_each_accent(read):
    events = read("a.txt", '1\t2\t"who" call\n3\t4\tM\xe9sange\n5\t6\t"Me\u0301sange"\n')["a"]
    assert [event.label for event in events] == ['"who" call', "M\xe9sange", "M\xe9sange"]


@pytest.mark.parametrize(("name", "write"), [("yard.TextGrid", made.textgrid), ("yard.eaf", made.eaf)])
def test_several_tiers_are_chosen_among(read, name, write):
    text = write({"Dog": [Event("bark", 3.5, 4)], "Cat": [Event("mew", 65.5, 65.5)]})
    with pytest.raises(UserError, match=r"the tiers Dog, Cat; .*dataset\.tiers=\[Dog\]"):
        read(name, text)
    with pytest.raises(UserError, match="no tier Cow, but Dog, Cat"):
        read(name, tiers="Cow")
    assert read(name, tiers=["cat"]) == {"yard": (Event("mew", 65.5, 65.75),)}
    assert read(name, columns={"label": "tier"}) == {"yard": (Event("Cat", 65.5, 65.75), Event("Dog", 3.5, 4))}


def test_a_textgrid_may_have_an_exponent_and_quotes(read):
    events = (Event('"who" call', 1e-05, 2),)
    assert read("a.TextGrid", made.textgrid({"a": events})) == {"a": events}


def test_elans_linked_audio_its_offset_and_a_dependent_tier(read):
    media = (
        '<MEDIA_DESCRIPTOR MEDIA_URL="file:///film.mp4" MIME_TYPE="video/mp4"/>'
        '<MEDIA_DESCRIPTOR MEDIA_URL="file:///C:/my%20yard.wav" MIME_TYPE="audio/x-wav" TIME_ORIGIN="500"/>'
    )
    kinds = (
        '<TIER TIER_ID="kinds"><ANNOTATION><REF_ANNOTATION ANNOTATION_ID="b" ANNOTATION_REF="a0">'
        "<ANNOTATION_VALUE>bark</ANNOTATION_VALUE></REF_ANNOTATION></ANNOTATION></TIER>"
    )
    assert read("a.eaf", made.eaf({"calls": IN_TIME}, media, kinds), tiers="kinds") == {
        "my yard": (Event("bark", 4, 4.5),)
    }


def test_scapers_background_is_no_event(read):
    def value(label):
        return {"label": label, "role": "background" if label == "park" else "foreground"}

    assert read("yard.jams", made.jams([Event("park", 0, 70), *EVENTS], "scaper", value)) == YARD


def test_label_studios_tasks(read):
    task, done = made.studio_task, made.studio_annotation
    tasks = [
        task("/data/local-files/?d=day%201/yard.wav", done(EVENTS)),
        task("s3://bucket/quiet.wav", done([])),
        task("/data/upload/1/00000000-skipped.wav", done([], was_cancelled=True)),
        task("/data/upload/1/11111111-waiting.wav"),
        task("/data/upload/1/22222222-take.wav", done(EVENTS), done(EVENTS[:1], ground_truth=True)),
        task("/data/upload/1/33333333-take.wav", done([])),
    ]
    assert read("a.json", json.dumps(tasks)) == YARD | {"quiet": (), "22222222-take": EVENTS[:1], "33333333-take": ()}
    with pytest.raises(UserError, match=r"task 1: yard\.wav has annotations by the users 1, 7"):
        read("a.json", json.dumps([task(made.UPLOAD, done([]), done(EVENTS, completed_by=7))]))
    assert read("a.json", tiers=[7]) == YARD
    assert read("a.json", json.dumps(done(EVENTS, task=task(made.UPLOAD)))) == YARD


SOFT = [("Dog", 0, 0.9), ("Dog", 1, 1), ("Dog", 2, 0.6), ("Dog", 3, 0.5), ("Cat", 0, 0.2)]


@pytest.mark.parametrize(
    ("name", "text", "uncertain"),
    [
        ("a.txt", "".join(f"{t}.0\t{t + 1}.0\t{c}\t{p}\n" for c, t, p in SOFT), Span("Cat", 0, 1, False, 0.2)),
        (
            "a.tsv",
            "filename\tonset\toffset\tevent_label\tconfidence\n"
            + "".join(f"a\t{t}\t{t + 1}\t{c}\t{p}\n" for c, t, p in SOFT),
            Span("Cat", 0, 1, False, 0.2),
        ),
        ("a.csv", "Audiofilename,Starttime,Endtime,Dog,Cat\na.wav,0,3,POS,UNK\n", Span("Cat", 0, 3, False)),
        ("a.txt", "0\t3\tDog\n4\t5\t\n", Span("", 4, 5, False)),
        ("a.rttm", "SPEAKER a 1 0 3 <NA> <NA> Dog <NA>\nNOSCORE a 1 4 1 <NA> <NA> <NA> <NA>", Span("", 4, 5, False)),
        ("a.jams", made.jams([Event("Dog", 0, 3)], time=0, duration=30), Span("", 30, 70, False)),
    ],
    ids=["MAESTRO", "MAESTRO in DCASE", "few-shot", "no label", "RTTM", "JAMS"],
)
def test_uncertain_labels_are_kept_apart_and_hardened_only_on_request(read, tmp_path, name, text, uncertain):
    with pytest.raises(UserError, match=r"dataset\.harden=true"):
        read(name, text)
    assert read_annotations(tmp_path / name, Vocabulary(), DEFAULTS, Problems()).uncertain[-1].value == uncertain
    assert read(name, harden=True) == {"a": (Event("Dog", 0, 3),)}


def test_a_file_without_classes_is_no_class_of_its_own_beside_others(read):
    assert read("yard.txt", "3.5\t4\n65.5\t67\t\n") == ONE_CLASS
    assert read("yard.txt", WRITERS["yard.txt"](EVENTS), columns={"label": None}) == ONE_CLASS
    read("yard.txt", "3.5\t4\n")
    read("b.txt", "1\t2\tDog\n")
    with pytest.raises(UserError, match=r"yard\.txt, line 1: the label is empty"):
        read("")


def test_a_folder_passes_over_other_json_and_lock_files(read, tmp_path, caplog):
    (tmp_path / "settings.json").write_text("{}")
    (tmp_path / "~$open.xlsx").write_text("a lock")
    (tmp_path / "yard.BirdNET.selection.table.txt").write_text(WRITERS["yard.selections.txt"](EVENTS))
    assert read("") == YARD
    assert "settings.json is not an export" in caplog.text


def test_renaming_merges_and_drops_classes(read, tmp_path):
    text = "0\t2\tbark\n1\t3\tHund\n3\t4\tSIL\n5\t6\tmew\n7\t8\tdog\n"
    dogs = (Event("Dog", 0, 3), Event("Dog", 7, 8))
    renames = {"Bark": "Dog", "Hund": "Dog", "SIL": None}
    assert read("a.txt", text, rename=renames) == {"a": (*dogs, Event("mew", 5, 6))}
    assert read("a.txt", rename=renames | {"*": None}) == {"a": dogs}
    (tmp_path / "names.csv").write_text("label,class\nBark,Dog\nHund,Dog\nSIL\nmew,\n")
    assert read("a.txt", rename=tmp_path / "names.csv") == {"a": dogs}


def test_a_workbook_with_a_title_clock_cells_and_other_sheets(read, tmp_path):
    def clock(seconds, style):
        return datetime.timedelta(seconds=seconds) / datetime.timedelta(days=1), style

    rows = [("", 17, clock(a, "mm:ss.0"), clock(b, "[h]:mm:ss"), label) for label, a, b in EVENTS]
    events = [("Survey\nof May",), (), ("", *SHEET[0]), *rows, ("Total", "", "", 2)]
    sheets = {
        "About": [("Ann",)],
        "Events": events,
        "Old": SHEET,
        "Tags": [("filename", "event_labels"), ("a", "Dog, Cat")],
    }
    path = write_workbook(tmp_path / "a.xlsx", sheets, hidden=["Old"])
    assert read("a.xlsx") == {"17": EVENTS}
    (row,) = tag_rows(path, Vocabulary(), LabelSettings(sheets=["tags"]))
    assert row.value.classes == {"Dog", "Cat"}


def test_several_sheets_of_events_are_chosen_among(read, tmp_path):
    sheets = {"yard": [row[1:] for row in SHEET], "barn": [SHEET[0], ("barn.wav", 2, 1, "Cow")]}
    write_workbook(tmp_path / "yard.xlsx", sheets)
    with pytest.raises(UserError, match=r"sheets yard, barn; .*dataset\.sheets=\[yard\]"):
        read("yard.xlsx")
    assert read("yard.xlsx", sheets="yard") == YARD
    with pytest.raises(UserError, match="sheet barn, row 2: the offset 1 is before"):
        read("yard.xlsx", sheets="*")


def test_a_merged_cell_holds_for_its_rows(read, tmp_path):
    with made.new_workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.merge_range("A2:A3", "yard.wav", book.add_format())
        sheet.write_row("A1", SHEET[0])
        for top, row in enumerate(SHEET[1:], 1):
            sheet.write_row(top, 1, row[1:])
    assert read("a.xlsx") == YARD


def test_a_small_workbook_that_unpacks_hugely_is_refused(read, tmp_path, monkeypatch):
    with made.new_workbook(tmp_path / "far.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write("A1", 1)
        sheet.write("XFD6000", 1)
    with pytest.raises(UserError, match="is too large"):
        read("far.xlsx")
    monkeypatch.setattr("mtl_sed.io.label_text.LARGEST_MEGABYTES", 0.1)
    write_workbook(tmp_path / "repeated.xlsx", {"a": [("x" * 10_000,)] * 20})
    with pytest.raises(UserError, match="is too large"):
        read("repeated.xlsx")
    with zipfile.ZipFile(tmp_path / "packed.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", " " * 200_000)
    with pytest.raises(UserError, match="once unpacked, larger"):
        read("packed.xlsx")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"columns": ["onset", "label"]}, "needs onset, and offset or duration"),
        ({"columns": {"lable": "a"}}, "lable is not one of"),
        ({"columns": {"label": "Kind"}}, "no column 'Kind' for the label"),
        ({"encoding": "russian"}, "not the name of an encoding"),
        ({"rename": "absent.csv"}, "absent.csv does not exist"),
    ],
)
def test_a_wrong_setting_is_explained(read, settings, message):
    with pytest.raises(UserError, match=message):
        read("a.csv", TABLES["a clock"], **settings)


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="needs ../shared/data/samples")
@pytest.mark.parametrize(
    ("name", "settings", "events", "files", "classes"),
    [
        ("soundscape.BirdNET.selection.table.txt", {}, 25, 1, 8),
        ("raven_two_views.selections.txt", {}, 4, 1, 1),
        ("raven_multifile.selections.txt", {}, 25, 8, 1),
        ("annotations_p_guy.xlsx", {}, 24, 8, 1),
        ("raven_opso.selections.txt", {}, 9, 1, 3),
        ("praat_long.TextGrid", {}, 70, 1, 18),
        ("labelstudio.json", {}, 87, 4, 2),
        ("scaper.jams", {}, 3, 1, 3),
        ("audioset_strong_baby_cry.tsv", {}, 180, 62, 1),
        ("pyha_labels.csv", {}, 254, 11, 1),
        ("nips4bplus_train007.csv", {"columns": ["onset", "duration", "label"]}, 7, 1, 6),
        ("maestro_soft.txt", {}, 0, 1, 3),
        ("dcase_fewshot.csv", {}, 1, 1, 1),
    ],
)
def test_files_from_public_projects(name, settings, events, files, classes):
    rows = TimedLabels.read(SAMPLES / name, vocabulary := Vocabulary(), LabelSettings.parse(settings)).events
    # A selection in two of Raven's views has two rows.
    found = {(row.filename, row.value) for row in rows if row.value}
    assert (len(found), len({row.filename for row in rows}), len(vocabulary)) == (events, files, classes)
