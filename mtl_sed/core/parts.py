"""A user's own class in place of one of the package's, named by `_target_` as in Hydra."""

import inspect
import pkgutil
import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, RootModel, model_validator

from mtl_sed.core.errors import UserError, nearest, some
from mtl_sed.core.source_digests import source_digest

TARGET = "_target_"


@dataclass(frozen=True)
class Role:
    """The requirements on one kind of part. `protocol` states them in a sentence that ends each error message."""

    protocol: str
    base: type = object
    methods: tuple[str, ...] = ()

    def broken(self, target: str, problem: str) -> UserError:
        return UserError(f"{target} {problem}. {self.protocol}")

    def require_loss(self, target: str, loss: Any) -> Any:
        if getattr(loss, "shape", None) != ():
            raise self.broken(target, f"gave {described(loss)}")
        if not getattr(loss, "requires_grad", False):
            raise self.broken(target, "gave a loss without a gradient")
        return loss


def described(value: Any) -> str:
    """Describe a value's type and shape, for a message about what a part returned."""
    kind = type(value).__name__
    return f"a {kind} of shape {tuple(value.shape)}" if hasattr(value, "shape") else f"a value of type {kind}"


class Part(RootModel[dict[str, Any]]):
    """A class's import path under `_target_`, and its arguments. Nothing is imported until the part is built."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not re.fullmatch(r"\w+(\.\w+)+", str(self.root.get(TARGET))):
            raise ValueError(f"give {TARGET}=MODULE.CLASS, such as {TARGET}=mine.Context for a class in mine.py")
        return self

    @property
    def target(self) -> str:
        return self.root[TARGET]

    def build(self, role: Role, given: Mapping[str, Any] = {}, offered: Mapping[str, Any] = {}) -> Any:
        """Instantiate the class with the `given` arguments, and with the `offered` ones that its signature names."""
        make = imported(self.target)
        signature = inspect.signature(make)
        own = {key: instantiated(value) for key, value in self.root.items() if key != TARGET}
        arguments = {key: value for key, value in offered.items() if key in signature.parameters} | {**given, **own}
        try:
            signature.bind(**arguments)
        except TypeError as error:
            raise role.broken(self.target, f"cannot be made from {some(arguments, 9) or 'nothing'}: {error}") from None
        part = make(**arguments)
        if not isinstance(part, role.base):
            raise role.broken(self.target, f"is not a subclass of {role.base.__name__}")
        if lacking := [name for name in role.methods if not callable(getattr(part, name, None))]:
            raise role.broken(self.target, f"has no method {some(lacking)}")
        return part


def _turned_on(parts: Any) -> Any:
    """Drop the parts that are set to null, which is how a user turns one off."""
    return {name: part for name, part in parts.items() if part is not None} if isinstance(parts, dict) else parts


def unless_empty(default: Callable[[], Any]) -> Any:
    """Return a field that is left out of stored settings while it is empty, so that older runs still match."""
    return Field(default_factory=default, exclude_if=lambda value: not value)


OptionalPart = Annotated[Part | None, unless_empty(lambda: None)]
Parts = Annotated[dict[str, Part], BeforeValidator(_turned_on), unless_empty(dict)]


def instantiated(value: Any) -> Any:
    """Build each `_target_` in a nested value.

    Hydra's `instantiate` is avoided, since it would also resolve interpolations in a stored model's settings.
    """
    if isinstance(value, list):
        return [*map(instantiated, value)]
    if not isinstance(value, dict):
        return value
    if TARGET in value:
        return Part.model_construct(value).build(Role("Its other keys are its arguments"))
    return {key: instantiated(item) for key, item in value.items()}


def imported(target: str) -> Callable[..., Any]:
    """Import `target`, whose module is either installed or in the working folder."""
    sys.path.append(folder := str(Path.cwd()))
    try:
        found = pkgutil.resolve_name(target)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"{target} cannot be imported: {error}. {_import_advice(target)}") from None
    finally:
        del sys.path[len(sys.path) - 1 - sys.path[::-1].index(folder)]
    if not callable(found):
        raise UserError(f"{target} is not a class; write {TARGET}=MODULE.CLASS")
    source_digest(found)  # Cache the digest now, before the source file can change.
    return found


def _import_advice(target: str) -> str:
    module, _, name = target.rpartition(".")
    if module == "__main__":
        return "A class in a script or notebook can be used only there; move it to a file of its own"
    if module in sys.modules:
        meant = nearest(name, dir(sys.modules[module]))
        return f"Perhaps you meant {module}.{meant}" if meant else f"Check the names that {module} defines"
    return "A module has to be in the working folder, on PYTHONPATH, or installed"


def code_of(settings: Any) -> dict[str, str]:
    """Return the source digest of each class that the settings name, for those that have one."""
    digests = {target: source_digest(imported(target)) for target in sorted(targets_in(settings))}
    return {target: digest for target, digest in digests.items() if digest}


def require_same_code(settings: Any, stored: Mapping[str, str], source: object, remedy: str = "") -> None:
    """Refuse a class that has been edited since training. Its weights would be wrong, even if their shapes fit."""
    if edited := [target for target, digest in code_of(settings).items() if stored.get(target, digest) != digest]:
        advice = "Restore that code, and give the new version a name of its own"
        raise UserError(f"{some(edited)} has been edited since {source} was trained. {advice}{remedy}")


def targets_in(settings: Any) -> Iterator[str]:
    """Yield every `_target_` at any depth of nested dicts and lists."""
    if isinstance(settings, Mapping):
        yield from [str(settings[TARGET])] if TARGET in settings else []
        settings = list(settings.values())
    for item in settings if isinstance(settings, list | tuple) else ():
        yield from targets_in(item)


def modules_of(settings: Any) -> set[str]:
    """Return the modules of the classes that the user's settings name. A stored model is trusted to use them too."""
    targets = set(targets_in(settings))
    return {target.rpartition(".")[0] for target in targets} | {imported(target).__module__ for target in targets}


def require_trusted(settings: Any, trust: Collection[str] | str, source: object) -> None:
    """Refuse stored settings, which anyone may have written, if they name a class outside the trusted modules.

    Only trusted modules are imported. The class must also be defined in one, or `mine.os.system` would pass wherever
    `mine` imports `os`.
    """
    modules = [name.removesuffix(".py") for name in ([trust] if isinstance(trust, str) else trust)]

    def require(names: Mapping[str, str]) -> None:
        strange = {name: target for name, target in names.items() if not any(_is_in(name, m) for m in modules)}
        if needed := sorted({name.partition(".")[0] for name in strange}):
            raise UserError(
                f"{source} uses {some(strange.values())}, and loading it runs that code. If you trust it, add "
                f"{' '.join(f'--trust {name}' for name in needed)}, or trust={[*modules, *needed]} in Python"
            )

    targets = dict.fromkeys(targets_in(settings))
    require({target: target for target in targets})
    require({f"{getattr(imported(target), '__module__', None)}.{target}": target for target in targets})


def _is_in(name: str, module: str) -> bool:
    return name.startswith(f"{module}.")
