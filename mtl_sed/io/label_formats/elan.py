"""ELAN's annotation files."""

from collections.abc import Iterator
from pathlib import PurePosixPath
from urllib.parse import unquote
from xml.etree.ElementTree import Element

from mtl_sed.io.label_formats.documents import number, read_xml, reading_as
from mtl_sed.io.label_formats.marks import LabelFile, Mark, Span
from mtl_sed.io.label_formats.tiers import Tier, tier_marks
from mtl_sed.io.tables import AUDIO_FILE


def read_eaf(file: LabelFile) -> Iterator[Mark]:
    with reading_as(file, "an ELAN file"):
        document = read_xml(file, "ANNOTATION_DOCUMENT")
        if (unit := document.findall("HEADER")[0].get("TIME_UNITS", "milliseconds")) != "milliseconds":
            raise ValueError(f"its times are in {unit}; save it again in ELAN")
        filename, start = _media(file, document)
        slots = {slot.attrib["TIME_SLOT_ID"]: slot.get("TIME_VALUE") for slot in document.iter("TIME_SLOT")}
        by_id = {each.attrib["ANNOTATION_ID"]: each for each in document.iterfind("TIER/ANNOTATION/*")}
        tiers = document.findall("TIER")

        def spans(tier: Element) -> Iterator[tuple[int, Span]]:
            for index, annotation in enumerate(tier.iterfind("ANNOTATION/*"), 1):
                aligned = _aligned(annotation, by_id, len(tiers))
                times = [slots[aligned.attrib[key]] for key in ("TIME_SLOT_REF1", "TIME_SLOT_REF2")]
                if None in times:
                    raise ValueError(f"annotation {index} of the tier {tier.get('TIER_ID')} is not aligned in time")
                onset, offset = ((start + number(time)) / 1000 for time in times)
                yield index, Span(annotation.findtext("ANNOTATION_VALUE", ""), onset, offset)

        found = [Tier(tier.attrib["TIER_ID"], tier.find("ANNOTATION") is not None, spans(tier)) for tier in tiers]
        yield from tier_marks(file, found, "annotation", filename)


def _aligned(annotation: Element, by_id: dict[str, Element], tiers: int) -> Element:
    """Return the annotation that holds this one's times. One on a dependent tier refers to another for them."""
    for _ in range(tiers):
        if annotation.tag != "REF_ANNOTATION":
            return annotation
        annotation = by_id[annotation.attrib["ANNOTATION_REF"]]
    raise ValueError("its annotations refer to each other in a circle")


def _media(file: LabelFile, document: Element) -> tuple[str, float]:
    """Return the name of the linked audio, or else video, and the millisecond in it at which annotation time starts."""
    linked = document.findall("HEADER/MEDIA_DESCRIPTOR")
    if not linked:
        return "", 0
    media = min(linked, key=lambda each: not each.get("MIME_TYPE", "").startswith("audio"))
    path = PurePosixPath(unquote(media.get("MEDIA_URL", "")).replace("\\", "/"))
    # If the stems match, no name is returned: the label file's own name also has its folders, which tell recordings of
    # the same name apart.
    name = "" if path.stem == file.path.stem else path.name if AUDIO_FILE.search(path.name) else path.stem
    return name, number(media.get("TIME_ORIGIN", 0))
