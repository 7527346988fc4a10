"""Parameters that a fit must leave as they are.

Masks have the structure of the parameters, with `None` for each leaf that is wholly free.
"""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxem.core.trees import is_traced, named_leaves

T = TypeVar("T")

STORED_AS = {"covariance": "spread", "scale": "spread"}


def as_masks(params: Any, fixed: Any) -> Any:
    """From field names, or from a pytree of masks that cover the leading axes of the fields that they name."""
    fixed = [fixed] if isinstance(fixed, str) else fixed
    if type(fixed) in (list, tuple, set) and all(isinstance(each, str) for each in fixed):
        rules = [(tuple(name.split(".")), True) for name in fixed]
    else:
        rules = named_leaves(fixed, is_leaf=lambda node: isinstance(node, list))
    fields = named_leaves(params)
    masks: list[Any] = [None] * len(fields)
    for names, mask in rules:
        matches = [number for number, (path, _) in enumerate(fields) if _names(names, path)]
        if not matches:
            known = ", ".join(".".join(path).replace("spread", "covariance") for path, _ in fields)
            raise ValueError(f"fixed names {'.'.join(names)!r}, but the parameters are {known}.")
        for number in matches if is_traced(mask) or np.any(mask) else ():
            spread = _spread(mask, *fields[number])
            masks[number] = spread if masks[number] is None else masks[number] | spread
    return jax.tree.unflatten(jax.tree.structure(params), masks)


def nothing_fixed(params: T) -> T:
    return jax.tree.map(lambda _: None, params)


def hold(masks: Any, old: T, new: T) -> T:
    """`new`, with the fixed entries of `old`."""

    def choose(mask: Array | None, old: Array, new: Array) -> Array:
        return new if mask is None else jnp.where(mask, old, new)

    return jax.tree.map(choose, masks, old, new, is_leaf=lambda mask: mask is None)


def require_whole(name: str, mask: Array | None, per_component: bool = True) -> None:
    """Refuse a mask that divides entries whose M step is a joint one."""
    if mask is not None and not is_traced(mask):
        groups = np.reshape(mask, (len(mask) if per_component else 1, -1))
        if (groups != groups[:, :1]).any():
            raise ValueError(f"{name} can be fixed only as a whole{', for each component' * per_component}.")


def _names(names: tuple[str, ...], path: tuple[str, ...]) -> bool:
    remaining = iter(path)
    return all(any(key in (name, STORED_AS.get(name)) for key in remaining) for name in names)


def _spread(mask: Any, path: tuple[str, ...], leaf: Array) -> Any:
    arrays: Any = jnp if is_traced(mask) else np
    mask = arrays.asarray(mask) != 0
    if mask.shape != leaf.shape[: mask.ndim]:
        raise ValueError(f"The mask for {'.'.join(path)} has shape {mask.shape}, but that field has {leaf.shape}.")
    return arrays.broadcast_to(mask.reshape(mask.shape + (1,) * (leaf.ndim - mask.ndim)), leaf.shape)
