"""The base of every group of settings, whether typed by the user or stored with a model."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Self, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from mtl_sed.core.errors import UserError, nearest
from mtl_sed.core.parts import TARGET, Part


def _absolute(value: object) -> Path:
    if value is None:
        raise ValueError("a path is required")
    return Path(str(value)).expanduser().absolute()


AbsolutePath = Annotated[Path, BeforeValidator(_absolute)]
WRITTEN = "written out"  # the tag of a union's member that has no name or method
TAGS = ("name", "method")  # the fields that tell a union's members apart
TYPED = "settings"  # the source of values that come from the command line
Probability = Annotated[float, Field(ge=0, le=1)]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    @classmethod
    def parse(cls, values: Any, source: object = TYPED) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problems = "; ".join(
                _describe(problem, values, cls if source == TYPED else None) for problem in error.errors()
            )
            raise UserError(f"{source}: {problems}") from None

    def __setattr__(self, name: str, value: object) -> None:
        raise UserError(f"settings are read-only; to change {name}, call load_config again with an override for it")

    @classmethod
    def known_keys(cls) -> Collection[str]:
        return cls.model_fields


class OpenSettings(Settings):
    """Settings that accept some keys beyond their own fields, and keep them in `extra` for another class."""

    model_config = ConfigDict(extra="allow")

    @classmethod
    def passes_on(cls, key: str, values: Mapping[str, Any]) -> bool:
        """Return whether an extra key is accepted. By default all are, if `_target_` names a class to take them."""
        return TARGET in values

    @property
    def extra(self) -> dict[str, Any]:
        return self.model_extra or {}

    @property
    def part(self) -> Part | None:
        return Part(self.extra) if TARGET in self.extra else None

    @model_validator(mode="before")
    @classmethod
    def _refuse_other_keys(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        if TARGET in values:
            Part(values)
        extra = {key: value for key, value in values.items() if key not in cls.model_fields}
        unknown: list[Any] = [
            {"type": "extra_forbidden", "loc": (key,), "input": value}
            for key, value in extra.items()
            if not cls.passes_on(key, values)
        ]
        if unknown:
            raise ValidationError.from_exception_data(cls.__name__, unknown)
        return values


def dotted(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Flatten nested settings into one dict, with keys such as `model.features.hop`."""
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        flat |= dotted(value, f"{prefix}{name}.") if isinstance(value, Mapping) else {f"{prefix}{name}": value}
    return flat


def models_at(annotation: Any, keys: Sequence[str]) -> Iterator[type[Settings]]:
    """Yield the settings classes that can appear under this path of keys. A union gives several."""
    if get_origin(annotation) is dict:
        return
    for member in get_args(annotation):
        yield from models_at(member, keys)
    if isinstance(annotation, type) and issubclass(annotation, Settings):
        if not keys:
            yield annotation
        elif field := annotation.model_fields.get(keys[0]):
            yield from models_at(field.annotation, keys[1:])


def _describe(problem: Any, values: Any, model: type[Settings] | None) -> str:
    """Turn a pydantic error into a message. If `model` is given, an unknown key also gets a suggestion."""
    keys, siblings = [], {}
    for key in problem["loc"]:
        if isinstance(values, dict):
            if key not in values and key in (*map(values.get, TAGS), WRITTEN):
                continue  # This is not a key but a union member's tag, which pydantic puts in the path.
            siblings, values = values, values.get(key)
        keys.append(str(key))
    name = ".".join(keys)
    if problem["type"] == "extra_forbidden":
        return f"{name} is not a setting{_instead(model, keys, siblings) if model else ''}"
    if not isinstance(problem["input"], dict):
        name += f"={problem['input']}"
    message = problem["msg"].removeprefix("Value error, ")
    return f"{name}: {message}" if name else message


def _instead(model: type[Settings], keys: Sequence[str], siblings: dict[str, Any]) -> str:
    """Suggest a fix for an unknown key: the config option that has that key, or else the most similar key.

    A suggested key that is not among `siblings` gets Hydra's + prefix.
    """
    *parents, key = keys
    members = list(models_at(model, parents))
    known: list[str] = []
    for member in members:
        tag = next((tag for tag in TAGS if tag in member.model_fields), "")
        choices = get_args(member.model_fields[tag].annotation) if tag and len(members) > 1 else ()
        if not choices or siblings.get(tag) in choices:
            known += member.known_keys()
        elif key in member.model_fields or (key == TARGET and issubclass(member, OpenSettings)):
            return f" here; write {'.'.join(parents)}={choices[0]} {'.'.join(keys)}={siblings[key]}"
    if not (meant := nearest(key, known)):
        return f"; choose from {', '.join(known)}" if parents and known else "; --help lists the settings"
    return f"; perhaps you meant {'' if meant in siblings else '+'}{'.'.join([*parents, meant])}={siblings[key]}"
