"""What the patch keeps for each model, and when it leaves a call to Keras."""

import threading
import weakref
from collections.abc import Callable
from typing import Any

from zentf._call import planner
from zentf._call.sources import Args, Kwargs, Source
from zentf._call.tracing import NeedsOriginal
from zentf._keras.snapshot import Snapshot

# A model that needs this many costs more in tracing than it is likely to gain.
_MOST_TRACES = 24
_LONGEST_PAUSE = 4096

_holders: "weakref.WeakSet[Any]" = weakref.WeakSet()


class FastCall:
    """One way of calling one model."""

    def __init__(self, model: Any, layer_class: type, source: Source, token: object) -> None:
        self.model, self._layer_class, self._source = model, layer_class, source
        self._lock = threading.RLock()
        self._planner: planner.Planner | None = None
        self._snapshot: Snapshot | None = None
        self._pause = self._calls_to_skip = 0
        self.token, self.refused = token, False

    def is_current(self) -> bool:
        """Start afresh if the model has changed. If it keeps changing, wait longer each time."""
        with self._lock:
            if self._snapshot and not self._snapshot.holds():
                self._planner = self._snapshot = None
                self._calls_to_skip = self._pause
                self._pause = min(2 * self._pause + 2, _LONGEST_PAUSE)
            self._calls_to_skip -= 1
            return self._calls_to_skip < 0

    def plan(
        self, conditions: Any, args: Args, kwargs: Kwargs
    ) -> tuple[planner.Plan, list[Any]] | None:
        """None if it cannot be traced for these arguments."""
        with self._lock:
            self._planner = self._planner or planner.Planner(lambda *_: self._source, {})
            traces = self._planner.tracer.count
            try:
                return self._planner.plan(conditions, args, kwargs)
            except (Exception, NeedsOriginal):
                return None
            finally:
                if self._planner.tracer.count > traces:
                    self._snapshot = Snapshot(self.model, self._layer_class)
                    self.refused |= self._planner.tracer.count > _MOST_TRACES

    def leave_to(self, original: Callable[[], Any]) -> Any:
        """Where Keras can do what we could not, the fault was not in the arguments."""
        result = original()
        self.refused = True
        return result

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # A copy of the model starts afresh.


def conditions_for(model: Any) -> Any:
    """None if no call of this model can be fast just now."""
    if planner.forked or planner.is_traced_or_taped() or not model.built or model.run_eagerly:
        return None
    return planner.current_conditions()


def fast_call(
    model: Any, way: str, layer_class: type, source: Callable[[], Source], token: object = None
) -> FastCall | None:
    """None if this call is Keras's. It is kept on the model, while `token` stays the same."""
    name = f"_zentf_{way}"
    fast: FastCall | None = vars(model).get(name)
    if fast is None or fast.model is not model or fast.token is not token:
        fast = vars(model)[name] = FastCall(model, layer_class, source(), token)
        _holders.add(model)
    return fast if not fast.refused and fast.is_current() else None


def forget_all() -> None:
    for model in list(_holders):
        for name in [name for name, value in vars(model).items() if isinstance(value, FastCall)]:
            del vars(model)[name]
    _holders.clear()
