"""Which column of a table of events has which role: by the settings, by its name, or by what it holds."""

import logging
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from mtl_sed.core.errors import UserError, some
from mtl_sed.io.label_formats.times import is_time, require_plain_milliseconds
from mtl_sed.io.label_settings import EVENT_ROLES, LabelSettings
from mtl_sed.io.tables import AUDIO_FILE, TITLE_LINES, Header, Table, first_rows, fold, places_named

log = logging.getLogger(__name__)

EVENT_COLUMNS = ("filename", "onset", "offset", "event_label")
BLANKS = {"", "nan", "na", "n/a"}  # how pandas and R write an empty field
TIMES = ("onset", "offset", "duration")
MILLISECONDS = re.compile(r"(_in_|_|(?=[(\[])|(?<=start)|(?<=end)|(?<=set))[(\[]?(ms|msecs?|milliseconds?)[)\]]?$")
OTHER_UNITS = re.compile(r"(_in_|_|(?=[(\[]))[(\[]?(ss\.msec|seconds|(h+:)?m+:ss(\.\w+)?)[)\]]?$")
# These count only where no column has a usual name, since a table may have them for another purpose.
RARER_NAMES = {
    "filename": r"(sound|audio|wav)[._]?files?|in_file|segment_id|(file|clip|recording)(_?(id|name))?|wav",
    "onset": r"(event_start|t_?start|t_?min|xmin)(_time)?|from|time",
    "offset": r"(event_end|t_?end|t_?max|xmax)(_time)?|to",
    "duration": r"dur",
    "label": r"manual_id\*?|(call|sound|event)_?type|(class|label|event|species)_?name|(event_)?labels|tag",
    "probability": r"soft_label",
}
CONFIDENCE = re.compile(r"confidence|probability")
CLASS_NUMBER = re.compile(r".*(class|label|species|categor|type).*")
# Labelling tools write these columns too, and they never hold the labels.
NO_LABELS = re.compile(r"view|channel|selection|folder|indir|.*(date|time|path)|(begin|end)_.*|.*[._]file")
NO_WORD = re.compile(r"[\d\W]*(e[+-]?\d+)?|.*\.(txt|csv|tsv)", re.IGNORECASE)
NOTES = re.compile("note|comment|remark", re.IGNORECASE)
VERDICT = re.compile("POS|NEG|UNK", re.IGNORECASE)


@dataclass(frozen=True)
class Columns:
    places: dict[str, int]  # the column index of each role that has a column
    in_milliseconds: frozenset[str]  # the roles whose times are in milliseconds
    verdicts: tuple[int, ...] = ()  # the columns of a few-shot table, each named after a class


def find_event_header(lines: list[str], settings: LabelSettings) -> Header | None:
    """Find the header: the first line with DCASE's names, or else the one that names two times and the most roles."""
    best, most = None, 0
    for header, cells in first_rows(lines):
        if len(cells) < 2 or sum(map(is_time, cells)) > len(cells) - 2:
            continue  # A header needs at least two cells that are not times, to name the two time columns.
        if best and sum(map(is_time, cells)) > 1:
            break  # The rows have begun.
        folded = [*map(fold, cells)]
        if set(EVENT_COLUMNS).issubset(folded):
            return header
        named = {role for role in EVENT_ROLES if _candidates(folded, role, settings)}
        if len(named.intersection(TIMES)) > 1 and len(named) > most:
            best, most = header, len(named)
    return best


def names_audio(lines: list[str], header: Header, settings: LabelSettings) -> bool:
    cells = next(cells for start, cells in first_rows(lines) if start == header)
    return bool(_candidates([*map(fold, cells)], "filename", settings))


def columns_by_header(table: Table, settings: LabelSettings, is_raven: bool) -> Columns:
    folded = [*map(fold, table.header)]
    for role, name in settings.headers.items():
        if role in EVENT_ROLES and name and fold(name) not in folded:
            raise UserError(f"{table.origin} has no column {name!r} for the {role}, but {some(table.header, 30)}")
    if "present" in folded and any(row[folded.index("present")] == "NOT_PRESENT" for row in table.rows):
        raise UserError(f"{table.origin} says where classes are NOT_PRESENT; use AudioSet's table of events instead")
    places: dict[str, int] = {}
    for role in EVENT_ROLES:
        candidates = _candidates(folded, role, settings)
        if is_raven and role == "filename" and role not in settings.headers:
            candidates = places_named(folded, "begin_path") or places_named(folded, "begin_file") or candidates
        is_needed = role != "duration" or not places.keys() >= {"onset", "offset"}
        if is_needed and (place := table.choose(candidates, role, settings)) is not None:
            places[role] = place
    _settle_onset(table, places, settings)
    if "filename" not in places | settings.headers:
        named = (place for place in _unused(table, places) if not NOTES.search(table.header[place]))
        files = [place for place in named if _mostly(table, place, AUDIO_FILE.search)]
        if (place := table.choose(files, "filename", settings)) is not None:
            places["filename"] = place
    verdicts: tuple[int, ...] = ()
    if "label" not in places | settings.headers:
        verdicts = tuple(p for p in _unused(table, places) if table.header[p] and _mostly(table, p, VERDICT.fullmatch))
        if not verdicts:
            _settle_label(table, places, settings, is_raven)
    return Columns(places, _in_milliseconds(table, places, settings), verdicts)


def columns_in_order(table: Table, settings: LabelSettings) -> Columns:
    """Return the columns of a table whose header consists of the roles' own names."""
    roles = {role for role in EVENT_ROLES if role in TIMES or settings.headers.get(role, role)}
    places = {role: place for place, role in enumerate(table.header) if role in roles}
    return Columns(places, _in_milliseconds(table, places, settings))


def _without_unit(name: str) -> str:
    return MILLISECONDS.sub("", OTHER_UNITS.sub("", name))


def _candidates(folded: list[str], role: str, settings: LabelSettings) -> list[int]:
    chosen = {role: name and fold(name) for role, name in settings.headers.items() if role in EVENT_ROLES}
    if role in chosen:
        return [folded.index(name)] if (name := chosen[role]) and name in folded else []
    if role == "offset" and chosen.get("duration"):
        return []
    names = ["" if name in chosen.values() else _without_unit(name) if role in TIMES else name for name in folded]
    usual = [] if role == "probability" else places_named(names, "event_label" if role == "label" else role)
    places = usual or [place for place, name in enumerate(names) if re.fullmatch(RARER_NAMES[role], name)]
    # ELAN can write each time in several units. The shortest name is the plainest unit.
    by_name = {names[place]: place for place in sorted(places, key=lambda place: len(folded[place]), reverse=True)}
    return sorted(by_name.values())


def _unused(table: Table, places: dict[str, int]) -> Iterator[int]:
    return (place for place in range(len(table.header)) if place not in places.values())


def _settle_onset(table: Table, places: dict[str, int], settings: LabelSettings) -> None:
    if "onset" in places and places.keys() & {"offset", "duration"}:
        return
    if "onset" not in places and places.keys() >= {"offset", "duration"}:
        # Kaleidoscope and PyHa mean the offset into the file.
        if "in_file" in map(fold, table.header):
            places["onset"] = places.pop("offset")
            return
        name = table.header[places["offset"]]
        setting = settings.choosing(onset=name)
        raise UserError(f"{table.origin} has no column of onsets; if {name!r} is where events start, add {setting}")
    raise UserError(f"{table.origin} needs a column of onsets, and one of offsets or durations")


def _mostly(table: Table, place: int, fits: Callable[[str], object]) -> bool:
    """Return whether most of a column's first cells fit. A few may be mistyped, or be notes that happen to fit."""
    first = [cell for row in table.rows[:TITLE_LINES] if (cell := row[place])]
    return 2 * sum(map(bool, map(fits, first))) > len(first)


def _settle_label(table: Table, places: dict[str, int], settings: LabelSettings, is_raven: bool) -> None:
    """Find the label column by its content, or ask the user to choose.

    The table counts as having a single class only if no column could hold labels.
    """
    candidates = []
    for place in _unused(table, places):
        name, cells = fold(table.header[place]), {row[place] for row in table.rows}
        words = (cell for cell in cells if cell.lower() not in BLANKS and not AUDIO_FILE.search(cell))
        if not NO_LABELS.fullmatch(name) and any(CLASS_NUMBER.match(name) or not NO_WORD.fullmatch(w) for w in words):
            candidates.append(place)
    # Notes may be where a user typed the classes, but only if every row has one and nothing else could be.
    notes = [place for place in candidates if NOTES.search(table.header[place])]
    others = [place for place in candidates if place not in notes]
    candidates = others or [place for place in notes if all(row[place] for row in table.rows)]
    names = [table.header[place] for place in candidates]
    # Raven's own measurements are numbers, so a column of words is one that the user made for annotations.
    if is_raven and len(others) == 1:
        log.info("%s: the classes are those in the column %r.", table.origin, names[0])
        places["label"] = candidates[0]
    elif names:
        raise UserError(
            f"{table.origin} needs a column of labels, which could be {some(map(repr, names), 10, ' or ')}; choose as "
            f"in {settings.choosing(label=names[0])}, or make all rows one class with {settings.choosing(label=None)}"
        )


def _in_milliseconds(table: Table, places: dict[str, int], settings: LabelSettings) -> frozenset[str]:
    names = {role: fold(table.header[places[role]]) for role in TIMES if role in places}
    marked = {role for role, name in names.items() if MILLISECONDS.search(OTHER_UNITS.sub("", name))}
    in_seconds = {
        role for role, name in names.items() if OTHER_UNITS.search(name) or re.search(r"[_(\[]s(ecs?)?\b", name)
    }
    unmarked = names.keys() - marked - in_seconds
    if marked and unmarked and not settings.milliseconds:
        one, other = (table.header[places[min(roles)]] for roles in (marked, unmarked))
        raise UserError(
            f"{table.origin}: {one!r} is in milliseconds, and {other!r} has no unit; add (s) to its name, or if it "
            f"is in milliseconds too, {settings.typed('milliseconds', True)}"
        )
    roles = frozenset(marked | unmarked if settings.milliseconds else marked)
    require_plain_milliseconds(table, [places[role] for role in TIMES if role in roles])
    return roles
