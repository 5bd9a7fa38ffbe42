"""Encoded observations to features."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.nn import relu
from jaxtyping import Float

from fractile.errors import FractileError
from fractile.kernels.control import materialize
from fractile.kernels.pooling import halving_max_pool
from fractile.networks.convolution import Convolution, Images
from fractile.networks.dense import Dense
from fractile.networks.encoder import Encoded

Features = Float[Array, "batch feature"]
Shapes = dict[str, tuple[int, ...]]


def _adaptive_max_pool(images: Images, cells: int) -> Images:
    """Pools to at most cells x cells, with PyTorch's windows."""

    def along(images: Images, axis: int) -> Images:
        size = images.shape[axis]
        if size <= cells:
            return images
        spans = [(cell * size // cells, math.ceil((cell + 1) * size / cells)) for cell in range(cells)]
        return jnp.stack([lax.slice_in_dim(images, *span, axis=axis).max(axis=axis) for span in spans], axis=axis)

    return reduce(along, (1, 2), images)


class PlainStack(eqx.Module):
    """Convolutions, each with a ReLU: the MinAtar and Nature torsos."""

    layers: tuple[Convolution, ...]

    def __call__(self, images: Images) -> Images:
        if not self.layers[0].padded:
            images = self._filled_out(images)
        for layer in self.layers:
            images = layer(images, relu=True)
        return images

    def _filled_out(self, images: Images) -> Images:
        """Strided windows stop short of the last rows and columns, unless zeros bring the image to a size that fits."""
        field = stride = 1
        for layer in self.layers:
            field, stride = field + (len(layer.weight) - 1) * stride, stride * layer.stride
        rows, columns = ((field - size) % stride for size in images.shape[1:3])
        return jnp.pad(images, [(0, 0), (0, rows), (0, columns), (0, 0)]) if rows or columns else images


class ImpalaStack(eqx.Module):
    """Stages of a convolution, a pool and two residual blocks (Espeholt et al. 2018)."""

    stages: tuple[tuple[Convolution, ...], ...]
    pool: int = eqx.field(static=True)

    def __call__(self, images: Images) -> Images:
        for entry, *residual in self.stages:
            images = halving_max_pool(entry(images))
            for first, second in zip(residual[::2], residual[1::2]):
                images = images + second(first(relu(images), relu=True))
        return _adaptive_max_pool(relu(images), self.pool) if self.pool else relu(images)


class Torso(eqx.Module):
    """Convolves each image that has a stack, joins the results with the other inputs, and applies the dense layers."""

    images: dict[str, PlainStack | ImpalaStack]
    dense: tuple[Dense, ...] = ()

    def __call__(self, inputs: Encoded) -> Features:
        parts = [self.images[name](inputs[name]) if name in self.images else inputs[name] for name in sorted(inputs)]
        features = jnp.concatenate([materialize(part.reshape(-1, math.prod(part.shape[1:]))) for part in parts], axis=1)
        for layer in self.dense:
            features = layer(features, relu=True)
        return features


class UserTorso(eqx.Module):
    """A user's module, which reads one observation: an array, or a dict of arrays where there are several inputs."""

    module: Any

    def __init__(self, make: Callable[..., Any], shapes: Shapes, key: Array) -> None:
        self.module = make(_alone_or_all(shapes), key)

    def __call__(self, inputs: Encoded) -> Features:
        features = jax.vmap(self.module)(_alone_or_all(inputs))
        if features.ndim != 2:
            raise FractileError(f"A torso must return a vector of features, and this one gave {features.shape[1:]}.")
        return features


def _alone_or_all(by_name: dict[str, Any]) -> Any:
    return next(iter(by_name.values())) if len(by_name) == 1 else by_name


def feature_count(torso: Callable[[Encoded], Features], shapes: Shapes) -> int:
    example = {name: jax.ShapeDtypeStruct((1, *shape), jnp.float32) for name, shape in shapes.items()}
    return jax.eval_shape(lambda inputs: torso(inputs), example).shape[1]
