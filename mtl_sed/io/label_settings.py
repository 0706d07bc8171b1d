"""What a user says about their label files, where the files alone leave it open."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from pydantic import field_validator, model_validator

from mtl_sed.core.parts import unless_empty
from mtl_sed.core.settings import AbsolutePath, Settings

EVENT_ROLES = ("filename", "onset", "offset", "duration", "label", "probability")
ROLES = (*EVENT_ROLES, "tags", "scene", "split", "recording")
UNUSED = "_"  # in a list of columns
Example = bool | str | Sequence[str] | Mapping[str, str | None]


class LabelSettings(Settings):
    """How label files are read. A setting is stored only when it is set, so that older runs still match."""

    # The header of each role's column, or else the role of each column in turn.
    columns: dict[str, str | None] | tuple[str, ...] | None = unless_empty(lambda: None)
    encoding: str | None = unless_empty(lambda: None)
    milliseconds: bool = unless_empty(bool)
    sheets: tuple[str, ...] = unless_empty(tuple)
    tiers: tuple[str, ...] = unless_empty(tuple)
    rename: dict[str, str | None] | Path | None = unless_empty(lambda: None)
    ignore: tuple[str, ...] = unless_empty(tuple)  # labels whose stretches are unknown
    labelled: AbsolutePath | None = unless_empty(lambda: None)  # the stretches that were labelled; the rest is unknown
    sets: bool = unless_empty(bool)  # whether each entry of the label folder covers only the classes that it names
    harden: bool = unless_empty(bool)

    of_detections: ClassVar[bool] = False  # If True, a confidence is a detector's score, and never a soft label.

    @model_validator(mode="before")
    @classmethod
    def _null_is_the_default(cls, values: Any) -> Any:
        """Treat null as the default. Training and `evaluate` share one config file, in which each setting is null."""
        if not isinstance(values, dict):
            return values
        optional = {name for name, field in cls.model_fields.items() if field.default_factory}
        return {key: value for key, value in values.items() if value is not None or key not in optional}

    @field_validator("columns", mode="before")
    @classmethod
    def _known_roles(cls, columns: Any) -> Any:
        if not isinstance(columns, dict | list | tuple | None):
            raise ValueError(f"write it as in {cls.typed('columns', {'label': 'Call'})}, or list them all in order")
        known = ROLES if isinstance(columns, dict) else (*EVENT_ROLES, UNUSED)
        if unknown := [role for role in columns or () if role not in known]:
            raise ValueError(f"{unknown[0]} is not one of {', '.join(known)}")
        if columns and not isinstance(columns, dict):
            used = [role for role in columns if role != UNUSED]
            if len(set(used)) < len(used) or "onset" not in used or {"offset", "duration"}.isdisjoint(used):
                raise ValueError("the list needs onset, and offset or duration, and may name each role only once")
        return columns

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            "".encode(name or "ascii")
        except (LookupError, ValueError):
            raise ValueError("this is not the name of an encoding, as cp1251 and shift_jis are") from None
        return name

    @field_validator("sheets", "tiers", "ignore", mode="before")
    @classmethod
    def _listed(cls, names: Any) -> Any:
        return [names] if isinstance(names, str | int) else names or ()

    @field_validator("rename", mode="before")
    @classmethod
    def _absolute(cls, rename: Any) -> Any:
        if not isinstance(rename, dict | str | Path | None):
            raise ValueError(f"give a table, or write it as in {cls.typed('rename', {'old': 'new'})}")
        return Path(rename).expanduser().absolute() if isinstance(rename, str | Path) else rename

    @property
    def headers(self) -> dict[str, str | None]:
        """The column name that the user has chosen for each role. None means that the role has no column."""
        return self.columns if isinstance(self.columns, dict) else {}

    def choosing(self, **headers: str | None) -> str:
        """Return the `columns` setting to type that gives these roles their columns, and keeps earlier choices."""
        return self.typed("columns", self.headers | headers)

    @classmethod
    def typed(cls, key: str, value: Example) -> str:
        """Format a setting as a user would type it in a shell."""
        if isinstance(value, bool | str):
            return f"dataset.{key}={'true' if value is True else value}"
        if isinstance(value, Mapping):
            text = "{" + ",".join(f"{name}:{_in_hydra(item)}" for name, item in value.items()) + "}"
        else:
            text = "[" + ",".join(map(_in_hydra, value)) + "]"
        return f'"dataset.{key}={text}"'


def _in_hydra(text: str | None) -> str:
    if text is None:
        return "null"
    return text if re.fullmatch(r"[A-Za-z_][\w.-]*", text, re.ASCII) else "'" + text.replace("'", r"\'") + "'"


DEFAULTS = LabelSettings()
