"""Select the trainable leaves of a model. Equinox and Flax are recognised by class name, without importing them."""

from typing import Any

import jax
import jax.numpy as jnp


def is_model(node: object) -> bool:
    return _is_instance_of(node, "Module")


def get_trainable_mask(tree: object) -> list[bool]:
    """Return whether each leaf is trained. In a module, only float arrays are, excluding Flax's non-Param variables."""
    mask: list[bool] = []
    for node in jax.tree.leaves(tree, is_leaf=is_model):
        if not is_model(node):
            mask.append(True)
            continue
        for part in jax.tree.leaves(node, is_leaf=lambda part: _is_instance_of(part, "Variable")):
            trainable = _is_instance_of(part, "Param") or not _is_instance_of(part, "Variable")
            mask += [trainable and _is_float_array(leaf) for leaf in jax.tree.leaves(part)]
    return mask


def filter_trainable(tree: object) -> Any:
    """Return the pytree with None for each leaf that is not trained, as optax needs it."""
    (leaves, structure), mask = jax.tree.flatten(tree), get_trainable_mask(tree)
    return structure.unflatten(leaf if trainable else None for leaf, trainable in zip(leaves, mask, strict=True))


def _is_instance_of(node: object, name: str) -> bool:
    libraries = ("equinox.", "flax.nnx.")
    return any(cls.__name__ == name and cls.__module__.startswith(libraries) for cls in type(node).__mro__)


def _is_float_array(leaf: object) -> bool:
    return hasattr(leaf, "dtype") and bool(jnp.issubdtype(leaf.dtype, jnp.floating))
