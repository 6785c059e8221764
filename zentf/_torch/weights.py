"""How we know that a weight is still the one from which the engine has derived something.

PyTorch updates in place, so an equal address proves nothing, and its version counter misses the
writes through `.data` and those of fused optimisers. But a storage can be marked as copy-on-write,
and whatever then asks for a pointer through which to write clears that *mark*. We set it by making
a lazy clone and dropping that, so nothing is ever copied. While the mark lasts, the weight keeps
its version.

That leaves the pointers which were taken before the mark. A NumPy or DLPack view holds a reference
to the storage, so we mark only a storage that its tensor has to itself. And memory that PyTorch did
not allocate cannot be marked at all. Both kinds of weight get no version, and the engine compares
them at each call. A weight in a checkpoint that PyTorch has mapped, as after `from_pretrained`, is
moved once to memory that can be marked.
"""

import array
import ctypes
import dataclasses
import functools
import itertools
import operator
import struct
import threading
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from zentf import _fallbacks
from zentf._torch import engine

_UNKNOWN_VERSION = 2**64 - 1  # executor::WeightKey's

# For a smaller cache, to measure it again takes the engine less time than a mark takes us.
_LEAST_MARKED_STATE_BYTES = 256 << 10

_SHARED = "another tensor or an array shares its memory, and may write to it unseen"
_FOREIGN = "its memory belongs to NumPy, to another library or to several processes"
_UNTESTED = "this release of PyTorch does not tell us of writes in the way that we know"

_is_marked = getattr(torch._C, "_is_cow_tensor", lambda _tensor: False)
_counter_of = operator.attrgetter("_version")


@dataclasses.dataclass
class _Record:
    """What we know of one storage."""

    id: int
    version: int = 0
    # Of the tensor when it was marked. The counter reveals a write that was then under way.
    address: int = 0
    counter: int | None = None
    is_weight: bool = False  # The engine may have its present version.
    is_foreign: bool = False
    magnitude: float = -1  # Of a state's elements; see executor::Buffer.
    former_storage: Any = None  # A call on another thread may still be reading that.


_ids = itertools.count(1 << 62)  # Far from those of other front ends.
_records: "weakref.WeakKeyDictionary[torch.UntypedStorage, _Record]" = weakref.WeakKeyDictionary()
_lock = threading.RLock()
_new_versions = 0  # While this stays the same, a mark that is set is the one that was seen before.


class Keys:
    """The keys of one region's weights."""

    def __init__(self, names: Sequence[str] = ()) -> None:
        """With `names`, zentf.explain is told of each weight that gets no version."""
        self._names = names
        self._last: tuple[Any, bytes] = (None, b"")

    def of(self, weights: Sequence[torch.Tensor]) -> bytes:
        """It may move a weight, so addresses must be taken afterwards."""
        last, keys = self._last
        if all(map(_is_marked, weights)) and _appearance(weights) == last:
            return keys
        with _lock:
            found = [_key(weight) for weight in weights]
            words = [word for number, version, _ in found for word in (number, version)]
            keys = struct.pack(f"{len(words)}Q", *words)
            self._last = (_appearance(weights), keys) if have_versions(keys) else (None, b"")
        for name, (_, _, obstacle) in zip(self._names, found, strict=False):
            if obstacle:
                _fallbacks.note(name, f"each call compares its weight, as {obstacle}")
        return keys


def have_versions(keys: bytes) -> bool:
    return _UNKNOWN_VERSION not in memoryview(keys).cast("Q")


def _appearance(weights: Sequence[torch.Tensor]) -> Any:
    try:
        counters = list(map(_counter_of, weights))
    except RuntimeError:  # A tensor that was made under inference_mode has none.
        counters = None
    return _new_versions, list(map(torch.Tensor.const_data_ptr, weights)), counters


def _key(weight: torch.Tensor) -> tuple[int, int, str | None]:
    """Return its id, its version, and the reason if that is unknown."""
    global _new_versions
    record = _record_of(weight)
    if not _is_intact(weight, record):
        if obstacle := _mark(weight, record):
            return record.id, _UNKNOWN_VERSION, obstacle
        record = _record_of(weight)
        _new_versions += 1
    record.is_weight = True
    return record.id, record.version, None


def before_writing(states: Sequence[torch.Tensor]) -> "array.array[float]":
    """Return each one's magnitude after our last write, or -1 if another may have followed."""
    magnitudes = array.array("f", [-1]) * len(states)
    for index, state in enumerate(states):
        if _is_marked(state):
            record = _records.get(state.untyped_storage())
            if record and _is_intact(state, record) and _fills_storage(state):
                magnitudes[index] = record.magnitude
            state.data_ptr()  # As for any write, it clears the mark and parts it from lazy clones.
    return magnitudes


def after_writing(states: Sequence[torch.Tensor], magnitudes: Sequence[float]) -> None:
    global _new_versions
    for state, magnitude in zip(states, magnitudes, strict=True):
        if magnitude >= 0 and state.nbytes >= _LEAST_MARKED_STATE_BYTES and _fills_storage(state):
            with _lock:
                record = _record_of(state)
                _new_versions += record.is_weight
                if _mark(state, record, may_move=False) is None:
                    # PyTorch raises the counter around our call, for the write that the call makes.
                    record.magnitude, record.counter = magnitude, None


def _fills_storage(tensor: torch.Tensor) -> bool:
    return bool(tensor.is_contiguous() and tensor.nbytes == tensor.untyped_storage().nbytes())


def _record_of(tensor: torch.Tensor) -> _Record:
    storage = tensor.untyped_storage()
    if storage not in _records:
        _records[storage] = _Record(next(_ids))
        weakref.finalize(storage, engine.forget_weight, _records[storage].id).atexit = False
    return _records[storage]


def _is_intact(tensor: torch.Tensor, record: _Record) -> bool:
    return (
        _is_marked(tensor)
        and record.address == _start_of(tensor)
        and (record.counter is None or tensor.is_inference() or record.counter == tensor._version)
    )


def _start_of(tensor: torch.Tensor) -> int:
    return int(tensor.const_data_ptr() - tensor.storage_offset() * tensor.itemsize)


def _mark(tensor: torch.Tensor, record: _Record, may_move: bool = True) -> str | None:
    """Give its storage a new version, or else return the reason why that would prove nothing."""
    record.address = 0
    if not marks_work():
        return _UNTESTED
    if record.is_foreign:
        return _FOREIGN
    if not _is_alone(tensor):
        return _SHARED
    try:
        torch._lazy_clone(tensor)
    except RuntimeError:
        if not (may_move and _is_in_private_checkpoint(tensor.untyped_storage())):
            record.is_foreign = True
            return _FOREIGN
        former = tensor.untyped_storage()
        with torch.inference_mode(tensor.is_inference()), torch.no_grad():
            tensor.data = tensor.clone()
        _record_of(tensor).former_storage = former
        return _mark(tensor, _record_of(tensor), may_move=False)
    record.version += 1
    record.address, record.magnitude, record.is_weight = _start_of(tensor), -1, False
    record.counter = None if tensor.is_inference() else tensor._version
    return None


def _is_alone(tensor: torch.Tensor) -> bool:
    """Whether it has only the references of a new tensor, or of the one view of a new tensor."""
    with torch.inference_mode(False):
        new = torch.empty(1, device="cpu")
        new = new if _base_of(tensor) is None else new.view(1)
    return _references(tensor) == _references(new)


def _base_of(tensor: torch.Tensor) -> torch.Tensor | None:
    base = tensor._base  # It outlasts an assignment to `data`.
    return base if base is not None and base.untyped_storage() is tensor.untyped_storage() else None


def _references(tensor: torch.Tensor) -> tuple[int, ...]:
    owners = (each._use_count() for each in (tensor, _base_of(tensor)) if each is not None)
    return *owners, torch._C._storage_Use_Count(tensor.untyped_storage()._cdata)


def _is_in_private_checkpoint(storage: torch.UntypedStorage) -> bool:
    """Whether it is a slice of a storage that maps a file for this process alone.

    Loaders cut such slices. Memory that NumPy has mapped looks the same to Linux, but has an owner
    who may write to it. Only the function that frees a storage tells the two apart.
    """
    if _deleter(storage) is None or _deleter(storage) != _deleter(torch.UntypedStorage(8)[:4]):
        return False
    address = storage.data_ptr()
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        span, permissions, _, _, inode = line.split()[:5]
        begin, end = (int(bound, 16) for bound in span.split(b"-"))
        if begin <= address < end:
            return permissions.endswith(b"p") and inode != b"0"
    return False


def _deleter(storage: torch.UntypedStorage) -> int | None:
    """A StorageImpl starts with its class, its reference counts, its data and its deleter."""
    _, _, data, deleter = (ctypes.c_size_t * 4).from_address(storage._cdata)
    return int(deleter) if data == storage.data_ptr() else None


@functools.cache
def marks_work() -> bool:
    """Test the private calls on which the marks rest."""
    try:
        with torch.inference_mode(False):
            tensor = torch.zeros(4, device="cpu")
            alone, address = _references(tensor), tensor.data_ptr()
            torch._lazy_clone(tensor)
            survives = tensor.const_data_ptr() == address and _is_marked(tensor)
            alias = tensor.data
            alias.add_(1)
            shows = _references(tensor) != alone and not _is_marked(tensor)
            return bool(survives and shows and tensor.data_ptr() == address)
    except (AttributeError, RuntimeError):
        return False
