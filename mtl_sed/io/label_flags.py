"""The settings of label files, as `mtl-sed score` takes them and as its messages show them."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from mtl_sed.core.errors import UserError
from mtl_sed.io.label_settings import Example, LabelSettings


class ReferenceSettings(LabelSettings):
    prefix: ClassVar[str] = "--"

    @classmethod
    def typed(cls, key: str, value: Example) -> str:
        if isinstance(value, bool | str):
            words = [] if value is True else [str(value)]
        else:
            words = [f"{name}={item or ''}" for name, item in value.items()] if isinstance(value, Mapping) else [*value]
        return shlex.join([("--" if key == "rename" else cls.prefix) + key, *words])


class DetectionSettings(ReferenceSettings):
    prefix: ClassVar[str] = "--detections-"
    of_detections: ClassVar[bool] = True


class LabelFlags(NamedTuple):
    reference: LabelSettings
    detections: LabelSettings

    @classmethod
    def parse(cls, flags: Mapping[str, Any]) -> "LabelFlags":
        """Parse the flags' values, keyed as in `detections_columns`. `rename` and `ignore` apply to both tables."""

        def settings(kind: type[ReferenceSettings], prefix: str) -> LabelSettings:
            given = {key: value for key in kind.model_fields if (value := flags.get(prefix + key))}
            if words := given.get("columns"):
                given["columns"] = _pairs(words) if any("=" in word for word in words) else words
            if words := flags.get("rename"):
                is_table = len(words) == 1 and ("=" not in words[0] or Path(words[0]).is_file())
                given["rename"] = words[0] if is_table else _pairs(words)
            return kind.parse(given | {"ignore": flags.get("ignore")})

        return cls(settings(ReferenceSettings, ""), settings(DetectionSettings, "detections_"))


def _pairs(words: Sequence[str]) -> dict[str, str | None]:
    if lone := [word for word in words if "=" not in word]:
        raise UserError(f"{lone[0]} needs a value after an equals sign, as the words beside it have")
    return {name: None if value in ("", "null") else value for name, _, value in (w.partition("=") for w in words)}


NO_FLAGS = LabelFlags(ReferenceSettings(), DetectionSettings())
