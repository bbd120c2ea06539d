"""A chain's state as JSON and arrays, and back, with no pickle. Restoring calls no constructor and imports nothing.

A chain may hold arrays, numbers, text, slices, generators, containers and the package's own objects, nested at will,
and references to the groundwork. No array of its own may be a view through which another is changed. What is
good in one process only, such as a kernel's address, is a cache that the class leaves out in `__getstate__`.
"""

import sys
from typing import Any

import numpy as np

from sympatry.engines.mcmc.shared import OWN_CLASSES, PLAIN, Shared, members

_CONTAINERS: dict[str, Any] = {"list": list, "tuple": tuple, "slice": lambda parts: slice(*parts)}


class Capture:
    def __init__(self, shared: Shared) -> None:
        self.shared = shared
        self.nodes: list[list[Any]] = []
        """Each is a kind and its details. A node refers to an earlier one as [its position]."""
        self.arrays: dict[str, Any] = {}
        self._seen: dict[int, tuple[int, object]] = {}

    def add(self, thing: Any) -> Any:
        if type(thing) in PLAIN:
            return thing
        if id(thing) not in self._seen:
            self._seen[id(thing)] = len(self.nodes), thing  # held, so that its id is not used again
            self.nodes.append(node := [])
            node += self._describe(thing)
        return [self._seen[id(thing)][0]]

    def _describe(self, thing: Any) -> list[Any]:
        kind = type(thing)
        if id(thing) in self.shared.routes:
            return ["shared", self.shared.routes[id(thing)]]
        if isinstance(thing, np.ndarray | np.generic) and not thing.dtype.hasobject:
            # The order in memory decides which compiled code runs, and so how it rounds.
            axes = np.argsort([-abs(stride) for stride in thing.strides], kind="stable")
            self.arrays[name := f"state_{len(self.arrays)}"] = np.array(thing.transpose(axes.tolist()), order="C")
            return ["array" if isinstance(thing, np.ndarray) else "scalar", name, np.argsort(axes).tolist()]
        if isinstance(thing, np.random.Generator):
            return ["generator", thing.bit_generator.state]
        if kind in (list, tuple, slice):
            parts = (thing.start, thing.stop, thing.step) if kind is slice else thing
            return [kind.__name__, list(map(self.add, parts))]
        if kind is dict:
            return ["dict", [[self.add(key), self.add(value)] for key, value in thing.items()]]
        if kind.__module__.startswith(OWN_CLASSES) and isinstance(thing, tuple):
            return ["record", kind.__module__, kind.__name__, list(map(self.add, thing))]
        if kind.__module__.startswith(OWN_CLASSES) and hasattr(thing, "__dict__"):
            return ["object", kind.__module__, kind.__name__, {key: self.add(v) for key, v in members(thing).items()}]
        raise TypeError(f"A chain holds a {kind.__name__}, which a checkpoint cannot: see {__name__}.")


class Restoration:
    def __init__(self, shared: Shared, nodes: list[list[Any]], arrays: Any) -> None:
        self.shared, self.nodes, self.arrays = shared, nodes, arrays
        self._made: dict[int, Any] = {}

    def get(self, entry: Any) -> Any:
        if not isinstance(entry, list):
            return entry
        if entry[0] not in self._made:
            self._made[entry[0]] = self._make(entry[0], *self.nodes[entry[0]])
        return self._made[entry[0]]

    def _make(self, position: int, kind: str, *details: Any) -> Any:
        if kind == "shared":
            return self.shared.things[details[0]]
        if kind in ("array", "scalar"):
            values = self.arrays[details[0]].transpose(details[1])
            return values if kind == "array" else values[()]
        if kind == "generator":
            rng = np.random.default_rng(0)
            rng.bit_generator.state = details[0]
            return rng
        if kind in _CONTAINERS:
            return _CONTAINERS[kind](map(self.get, details[0]))
        if kind == "dict":
            return {self.get(key): self.get(value) for key, value in details[0]}
        module, name, parts = details
        cls = vars(sys.modules[module])[name]
        if not (isinstance(cls, type) and cls.__module__.startswith(OWN_CLASSES)):
            raise ValueError(f"{name} is no part of a chain")
        if kind == "record":
            return tuple.__new__(cls, map(self.get, parts))
        made: object = object.__new__(cls)
        self._made[position] = made  # before its parts, which may refer back to it
        vars(made).update({key: self.get(value) for key, value in parts.items()})
        state = dict(members(made))  # so that no file can supply a kernel's address
        vars(made).clear()
        vars(made).update(state)
        return made
