"""Values as Hydra's grammar spells them."""

import re

from hydra.core.override_parser.types import Quote, QuotedString


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def as_typed(value: object) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(as_typed, value))}]"
    if isinstance(value, dict):
        return f"{{{','.join(f'{key}:{as_typed(item)}' for key, item in value.items())}}}"
    if isinstance(value, str):
        return value if re.fullmatch(r"[\w./:+-]+", value, re.ASCII) else quoted(value)
    return "null" if value is None else str(value).lower()
