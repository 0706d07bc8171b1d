"""Collecting the faults in a user's files, so that one error can list them all."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from mtl_sed.core.errors import UserError, some

SHOWN = 10  # of each kind, in an error's message


class Problems:
    def __init__(self) -> None:
        # The inner dictionaries are ordered sets, so a file that serves as several tables has each fault listed once.
        self._by_heading: dict[str, dict[str, None]] = {}

    def __len__(self) -> int:
        return sum(map(len, self._by_heading.values()))

    def add(self, problem: str | UserError, heading: str = "") -> None:
        """Record a problem. The `heading` says what its kind of problem has in common, such as the remedy."""
        if isinstance(problem, ProblemsFound):
            for its_heading, found in problem.problems.by_heading().items():
                self.extend(found, its_heading)
        else:
            self._by_heading.setdefault(heading, {})[str(problem)] = None

    def extend(self, problems: Iterable[str], heading: str = "") -> None:
        for problem in problems:
            self.add(problem, heading)

    @contextmanager
    def noting(self) -> Iterator[None]:
        """Catch a `UserError` that ends the block, and record it as a problem."""
        try:
            yield
        except UserError as error:
            self.add(error)

    def by_heading(self) -> dict[str, list[str]]:
        return {heading: list(found) for heading, found in self._by_heading.items()}

    def listing(self, limit: int) -> str:
        kinds = [
            f"{heading}:\n  " + some(found, limit, "\n  ") if heading else some(found, limit, "\n")
            for heading, found in self._by_heading.items()
        ]
        return "\n".join([f"{len(self):,} problems"] * (len(self) > 1) + kinds)


class ProblemsFound(UserError):
    """An error whose message lists the first few problems of each kind."""

    problems: Problems


@contextmanager
def gathering(outer: Problems | None = None) -> Iterator[Problems]:
    """Collect the block's problems, and raise them together at its end. If `outer` is given, add them to it instead."""
    problems = Problems() if outer is None else outer
    with problems.noting():
        yield problems
    if outer is None and problems:
        error = ProblemsFound(problems.listing(SHOWN))
        error.problems = problems
        raise error
