"""The base of every group of settings, whether typed by the user or stored with a model."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from mtl_sed.errors import UserError


def _absolute(value: object) -> Path:
    if value is None:
        raise ValueError("a path is required")
    return Path(str(value)).expanduser().absolute()


AbsolutePath = Annotated[Path, BeforeValidator(_absolute)]
WRITTEN = "written out"  # the tag of a union's member that has no name or method
Probability = Annotated[float, Field(ge=0, le=1)]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    @classmethod
    def parse(cls, values: Any, source: object = "settings") -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problems = "; ".join(_describe(problem, values) for problem in error.errors())
            raise UserError(f"{source}: {problems}") from None


def _describe(problem: Any, values: Any) -> str:
    keys = []
    for key in problem["loc"]:
        if isinstance(values, dict):
            if key not in values and key in (values.get("name"), values.get("method"), WRITTEN):
                continue  # the member of a union, which pydantic puts in the path
            values = values.get(key)
        keys.append(str(key))
    name = ".".join(keys)
    if problem["type"] == "extra_forbidden":
        return f"{name} is not a setting"
    if not isinstance(problem["input"], dict):
        name += f"={problem['input']}"
    message = problem["msg"].removeprefix("Value error, ")
    return f"{name}: {message}" if name else message
