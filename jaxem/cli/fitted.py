"""A model with what the command knows about it, in memory and on disk."""

from pathlib import Path
from typing import Any, NamedTuple, Self

import jaxem
from jaxem.analysis.profiles import Profile, profile
from jaxem.cli.tables import Column, name_columns
from jaxem.cli.task import classes


class Fitted(NamedTuple):
    model: Any
    params: Any
    facts: dict[str, Any]
    """Plain JSON: the `columns` and, if the command made the fit, its file and how it went."""

    @classmethod
    def load(cls, path: Path) -> Self:
        model, params = jaxem.load(path)
        if (summary := profile(model, params)) is None:
            raise ValueError(f"{path} holds a kind of model that the command cannot use. Read it with jaxem.load.")
        return cls(model, params, jaxem.load_notes(path).get("command") or {"columns": _unnamed(summary)})

    def save(self, path: Path) -> None:
        jaxem.save(path, self.model, self.params, notes={"command": self.facts})

    @property
    def features(self) -> list[Column]:
        return [column for column in self.facts["columns"] if column["role"] == "feature"]

    @property
    def classes(self) -> list[str]:
        """The components' names: those of the labels, and for the rest their numbers."""
        named = classes(self.facts["columns"])
        return named + [f"unlabelled {n}" if named else str(n) for n in range(len(named), self.model.n_components)]

    @property
    def latent(self) -> str | Column:
        """The column in which components are written."""
        name = "state" if self.model.sequential else "component"
        return {"name": name, "role": "label", "levels": self.classes} if classes(self.facts["columns"]) else name

    @property
    def profile(self) -> Profile:
        summary = profile(self.model, self.params)
        assert summary is not None
        return summary


def _unnamed(summary: Profile) -> list[Column]:
    """For a model that was saved from Python."""
    columns: list[Column] = [
        {"name": name, "role": "feature", "kind": "number"} for name in name_columns(None, summary.mean.shape[1])
    ]
    for position, probabilities in summary.categories.items():
        columns[position] |= {"kind": "category", "levels": [str(code) for code in range(probabilities.shape[1])]}
    return columns
