"""Declaring pytrees, and arithmetic on them."""

import dataclasses
from collections.abc import Sequence
from typing import Any, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

T = TypeVar("T")


def static(**options: Any) -> Any:
    """A field that is part of the compiled program, not one of its inputs."""
    return dataclasses.field(metadata={"static": True}, **options)


def internal(is_static: bool = False) -> Any:
    """A field that a fit fills in."""
    return dataclasses.field(default=None, kw_only=True, repr=False, metadata={"static": is_static})


@dataclass_transform(frozen_default=True, field_specifiers=(static, dataclasses.field))
def pytree(cls: type[T]) -> type[T]:
    """Make a class a frozen dataclass that JAX can map over."""
    made: Any = dataclasses.dataclass(frozen=True)(cls)
    statics = [field.name for field in dataclasses.fields(made) if field.metadata.get("static")]
    leaves = [field.name for field in dataclasses.fields(made) if field.name not in statics]

    # With `register_dataclass`, jax 0.10 takes two classes with like fields for one, and reuses the wrong program.
    def flatten(node: Any) -> tuple[list[tuple[Any, Any]], tuple[Any, ...]]:
        children = [(jax.tree_util.GetAttrKey(name), getattr(node, name)) for name in leaves]
        return children, (made, *(getattr(node, name) for name in statics))

    def unflatten(fixed: tuple[Any, ...], children: Any) -> Any:
        return made(**dict(zip(statics, fixed[1:], strict=True)), **dict(zip(leaves, children, strict=True)))

    jax.tree_util.register_pytree_with_keys(made, flatten, unflatten)
    return made


def named_leaves(tree: Any, is_leaf: Any = None) -> list[tuple[tuple[str, ...], Any]]:
    """Each leaf, after the names or positions that lead to it."""
    leaves = jax.tree.leaves_with_path(tree, is_leaf)
    return [(tuple(jax.tree_util.keystr((key,), simple=True) for key in path), leaf) for path, leaf in leaves]


def add(a: T, b: T) -> T:
    return jax.tree.map(jnp.add, a, b)


def subtract(a: T, b: T) -> T:
    return jax.tree.map(jnp.subtract, a, b)


def add_compensated(sums: tuple[T, T], term: T) -> tuple[T, T]:
    """Kahan's summation. `sums` is a total and its rounding error."""
    corrected = subtract(term, sums[1])
    new = add(sums[0], corrected)
    return new, subtract(subtract(new, sums[0]), corrected)


def scale(tree: T, factor: ArrayLike) -> T:
    return jax.tree.map(lambda leaf: leaf * factor, tree)


def blend(a: T, b: T, share: ArrayLike) -> T:
    """The point `share` of the way from `a` to `b`."""
    return jax.tree.map(lambda x, y: x + share * (y - x), a, b)


def dot(a: T, b: T) -> Array:
    return jnp.asarray(sum(jnp.sum(x * y) for x, y in zip(jax.tree.leaves(a), jax.tree.leaves(b), strict=True)))


def select(condition: ArrayLike, a: T, b: T) -> T:
    if condition is True:
        return a
    return jax.tree.map(lambda x, y: x if x is y else jnp.where(condition, x, y), a, b)


def take(tree: T, index: Any) -> T:
    """Index the leading axis of every leaf."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def put(tree: T, index: Any, values: T) -> T:
    """Overwrite entries along the leading axis of every leaf."""
    return jax.tree.map(lambda leaf, value: leaf.at[index].set(value), tree, values)


def total(tree: T) -> T:
    """Sum over the leading axis of every leaf."""
    return jax.tree.map(lambda leaf: leaf.sum(0), tree)


def concatenate(parts: Sequence[T]) -> T:
    """Join trees along the leading axis of every leaf."""
    return jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *parts)


def zeros_like(tree: T) -> T:
    """Zeros in the shapes of `tree`, whose leaves may be mere shapes."""
    return jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), tree)


def strongly_typed(tree: T) -> T:
    """Python numbers in a first state would change type after one step, and make a loop compile twice."""
    return jax.tree.map(
        lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)) if jax.typeof(leaf).weak_type else leaf, tree
    )


def identical(a: Any, b: Any) -> bool:
    """Whether they hold the very same arrays, which shows even under `jit`."""
    return all(x is y for x, y in zip(jax.tree.leaves(a), jax.tree.leaves(b), strict=True))


def unshared(tree: T) -> T:
    """With a buffer of its own for each leaf, so that it can be donated."""
    return tree if is_traced(tree) else jax.tree.map(jnp.copy, tree)


def all_finite(tree: Any) -> Array:
    return jnp.all(jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]))


def is_traced(tree: Any) -> bool:
    """Whether the values are out of reach, inside `jit`, `vmap` or `grad`."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))
