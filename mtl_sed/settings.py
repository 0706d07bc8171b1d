"""The base of every group of settings, whether typed by the user or stored with a model."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Self, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from mtl_sed.errors import UserError, nearest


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


def models_at(annotation: Any, keys: Sequence[str]) -> Iterator[type[BaseModel]]:
    """The models that may stand under these keys: several, where there is a union."""
    if get_origin(annotation) is dict:
        return
    for member in get_args(annotation):
        yield from models_at(member, keys)
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        if not keys:
            yield annotation
        elif field := annotation.model_fields.get(keys[0]):
            yield from models_at(field.annotation, keys[1:])


def _describe(problem: Any, values: Any, model: type[Settings] | None) -> str:
    """With the `model` of typed settings, an unknown key gets advice."""
    keys, siblings = [], {}
    for key in problem["loc"]:
        if isinstance(values, dict):
            if key not in values and key in (*map(values.get, TAGS), WRITTEN):
                continue  # the member of a union, which pydantic puts in the path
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
    """The choice that has the key, or else the nearest key. One that is not among `siblings` needs Hydra's +."""
    *parents, key = keys
    members = list(models_at(model, parents))
    known: list[str] = []
    for member in members:
        tag = next((tag for tag in TAGS if tag in member.model_fields), "")
        choices = get_args(member.model_fields[tag].annotation) if tag and len(members) > 1 else ()
        if not choices or siblings.get(tag) in choices:
            known += member.model_fields
        elif key in member.model_fields:
            return f" here; write {'.'.join(parents)}={choices[0]} {'.'.join(keys)}={siblings[key]}"
    if not (meant := nearest(key, known)):
        return f", unlike {', '.join(known)}" if parents and known else "; --help lists those that there are"
    return f"; perhaps you meant {'' if meant in siblings else '+'}{'.'.join([*parents, meant])}={siblings[key]}"
