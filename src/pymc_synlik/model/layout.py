"""Several named variables as one flat vector."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from pymc_synlik.simulation.statistics import element_labels


@dataclass(frozen=True)
class Layout:
    """The names, shapes and dtypes of variables, in the order of their vector."""

    names: tuple[str, ...]
    shapes: tuple[tuple[int, ...], ...]
    dtypes: tuple[str, ...]

    @classmethod
    def of(cls, variables: Sequence[Variable], shapes: Mapping[str, tuple]) -> "Layout":
        for v in variables:
            if not isinstance(v, pt.TensorVariable):
                raise TypeError(
                    f"{v.name} is a variable of pymc.dims, which pymc-synlik cannot sample. "
                    "Declare it with pymc itself, as in pm.Normal(..., dims=...)."
                )
        names = tuple(v.name for v in variables)
        return cls(
            names,
            tuple(tuple(map(int, shapes[name])) for name in names),
            tuple(v.dtype for v in variables),
        )

    @cached_property
    def slices(self) -> dict[str, slice]:
        stops = [0, *accumulate(map(math.prod, self.shapes))]
        return dict(zip(self.names, map(slice, stops, stops[1:]), strict=True))

    @cached_property
    def size(self) -> int:
        return sum(int(np.prod(shape)) for shape in self.shapes)

    @cached_property
    def labels(self) -> list[str]:
        """A label for each coordinate, such as ``theta[0]``."""
        pairs = zip(self.names, self.shapes, strict=True)
        return [label for name, shape in pairs for label in element_labels(name, shape)]

    @cached_property
    def discrete(self) -> np.ndarray:
        """Which coordinates are integers."""
        is_discrete = np.array([np.dtype(dtype).kind != "f" for dtype in self.dtypes], bool)
        return is_discrete.repeat([part.stop - part.start for part in self.slices.values()])

    def jittered(self, vectors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A copy in which each integer k lies anywhere in k ± ½, for which it stands.

        An integer is then the rounding of a real number, and one kind of move serves for both.
        """
        out, integers = vectors.copy(), np.rint(vectors[..., self.discrete])
        out[..., self.discrete] = integers + rng.uniform(-0.5, 0.5, integers.shape)
        return out

    def as_floats(self) -> "Layout":
        return Layout(self.names, self.shapes, ("float64",) * len(self.names))

    def positions(self, names: Sequence[str]) -> np.ndarray:
        """The coordinates of the named variables."""
        return np.array([i for name in names for i in range(self.size)[self.slices[name]]], int)

    def pack(self, values: Mapping[str, np.ndarray], leading: tuple[int, ...] = ()) -> np.ndarray:
        """A float array of shape ``(*leading, size)``."""
        out = np.empty((*leading, self.size))
        for name, part in self.slices.items():
            out[..., part] = np.reshape(values[name], (*leading, -1))
        return out

    def unpack(self, vectors: np.ndarray) -> dict[str, np.ndarray]:
        """Copies of the variables, with the leading axes of `vectors`. Integers are rounded."""
        values = {}
        for name, shape, dtype in zip(self.names, self.shapes, self.dtypes, strict=True):
            part = vectors[..., self.slices[name]]
            part = part if dtype[0] == "f" else np.rint(part)
            values[name] = part.reshape(vectors.shape[:-1] + shape).astype(dtype)
        return values

    def unpack_tensor(self, vector: Variable) -> list[Variable]:
        """`unpack` on a symbolic vector, or on a matrix with one vector in each row."""
        variables = []
        for name, shape, dtype in zip(self.names, self.shapes, self.dtypes, strict=True):
            part = self.slices[name]
            value = vector[..., part] if shape else vector[..., part.start]
            if len(shape) > 1:
                value = value.reshape((*tuple(vector.shape)[:-1], *shape))
            value = pt.specify_shape(value, (None,) * (vector.ndim - 1) + shape) if shape else value
            variables.append((value if dtype[0] == "f" else pt.round(value)).astype(dtype))
        return variables
