"""Tells a chain's own state from the groundwork that all chains share, without knowing the names of either."""

import io
import pickle
import secrets
from collections import deque
from functools import cached_property, partial
from typing import Any

PLAIN = (type(None), bool, int, float, str)
OWN_CLASSES = ("sympatry.", "scipy.sparse.")
"""The modules whose objects are nothing but their attributes."""


def members(thing: object) -> dict[Any, Any]:
    if isinstance(thing, list | tuple):
        return dict(enumerate(thing))
    if isinstance(thing, dict):
        return thing
    if isinstance(thing, partial):
        return dict(enumerate(thing.args)) | thing.keywords
    # What a class keeps from other processes, such as a kernel's address, is kept from files too.
    state = thing.__getstate__() if type(thing).__module__.startswith(OWN_CLASSES) else None
    return state if isinstance(state, dict) else {}


class Shared:
    """Everything that can be reached from `root`, by the route that reaches it. None of it may change."""

    def __init__(self, root: object) -> None:
        self.things: dict[str, Any] = {"": root}
        self.routes = {id(root): ""}
        pending = deque([""])
        while pending:
            route = pending.popleft()
            for key, thing in members(self.things[route]).items():
                if not isinstance(thing, PLAIN) and not str(key).startswith("_"):  # a private cache may change
                    self.things[onward := f"{route}/{key}"] = thing
                    if self.routes.setdefault(id(thing), onward) == onward:
                        pending.append(onward)
        self.token = secrets.token_hex(16)

    @cached_property
    def parcel(self) -> bytes:
        """For a worker, which needs it only once."""
        return pickle.dumps((self.things[""], set(self.things)), pickle.HIGHEST_PROTOCOL)

    @classmethod
    def unpack(cls, parcel: bytes) -> "Shared":
        root, known = pickle.loads(parcel)
        shared = cls(root)
        # What was cached after the sender looked is not known to it as shared.
        shared.routes = {address: route for address, route in shared.routes.items() if route in known}
        return shared

    def dumps(self, chain: object) -> bytes:
        """Only the chain's own state, on its way to or from a worker. Files are written by `snapshots` instead."""
        routes = self.routes

        class Pickler(pickle.Pickler):
            def persistent_id(self, thing: object) -> str | None:
                return routes.get(id(thing))

        Pickler(buffer := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(chain)
        return buffer.getvalue()

    def loads(self, state: bytes) -> Any:
        things = self.things

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, route: str) -> Any:
                return things[route]

        return Unpickler(io.BytesIO(state)).load()
