"""Between flat numbers and the arrays, tuples and dictionaries that hold them. It needs no Gymnasium."""

import json
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Builds an action from its numbers, or a batch of actions from their rows.
Builder = Callable[[NDArray[np.float64]], Any]


def builder(nesting: str) -> Builder:
    """`nesting` is JSON: `["number"]`, `["array", shape, dtype]`, `["tuple", parts]` or `["dict", parts, keys]`."""
    return _compiled(json.loads(nesting), 0)[0]


def _compiled(node: list[Any], first: int) -> tuple[Builder, int]:
    """The builder of `node`, whose numbers start at `first`, and where they end."""
    if node[0] == "number":
        return lambda numbers: int(numbers[first]) if numbers.ndim == 1 else numbers[:, first].astype(np.int64), first + 1
    if node[0] == "array":
        shape, dtype, end = tuple(node[1]), np.dtype(node[2]), first + math.prod(node[1])
        return lambda numbers: numbers[..., first:end].astype(dtype).reshape(numbers.shape[:-1] + shape), end
    parts, after = list[Builder](), first
    for inner in node[1]:
        part, after = _compiled(inner, after)
        parts.append(part)
    if node[0] == "tuple":
        return lambda numbers: tuple(part(numbers) for part in parts), after
    return lambda numbers: {key: part(numbers) for key, part in zip(node[2], parts, strict=True)}, after


def leaves(value: Any) -> Iterator[NDArray[Any]]:
    """The arrays of numbers in `value`. Dictionaries go by sorted key, and text is passed over."""
    if isinstance(value, Mapping):
        value = tuple(value[key] for key in sorted(value))
    if isinstance(value, tuple):
        for part in value:
            yield from leaves(part)
    elif (array := np.asarray(value)).dtype.kind not in "US":
        yield array
