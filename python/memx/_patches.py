"""All that memx replaces in other libraries, where they have no hook for what it needs.

A patch is in place only while something holds it, and passes on what does not concern memx.
"""

from __future__ import annotations

import contextlib
import errno
import functools
import importlib
import os
import sys
import threading
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from memx._native.library import Error

# Reentrant, as a finalizer that runs inside the lock may come back here.
_lock = threading.RLock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)


class Target:
    """A function in a module or a class. `name` may be dotted."""

    def __init__(self, module: str, name: str) -> None:
        self._module, self._name = module, name
        self._patches: list[Patch] = []
        self._original: Any = None
        self._installed: Any = None

    def add(self, patch: Patch) -> None:
        self._apply([*self._patches, patch])

    def remove(self, patch: Patch) -> None:
        self._apply([each for each in self._patches if each is not patch])

    def prepare(self) -> None:
        """Imports it. Not under the lock, since another thread's import may need that."""
        importlib.import_module(self._module)

    def _apply(self, patches: list[Patch]) -> None:
        # Before any more is allocated, as a finalizer may then come to remove another.
        before, self._patches = self._patches, patches
        try:
            current = self._read()
        except Error:
            self._patches = before
            raise
        if current is not self._installed:
            # Whoever has wrapped the function since still calls ours, which must then stay.
            if len(patches) < len(before):
                return
            self._original = current
        wrapped = self._wrap()
        while patches is not self._patches:
            patches, wrapped = self._patches, self._wrap()
        current, self._installed = self._read(), wrapped
        if current is not wrapped:
            self._write(current, wrapped)

    def _wrap(self) -> Any:
        return functools.reduce(lambda inner, each: each.wrap(inner), self._patches, self._original)

    def _owner(self) -> Any:
        path = self._name.split(".")[:-1]
        return functools.reduce(getattr, path, sys.modules[self._module])

    def _read(self) -> Any:
        try:
            return self._find(self._owner(), self._name.rpartition(".")[2])
        except AttributeError as error:
            package = self._module.partition(".")[0]
            raise Error(
                errno.ENOSYS,
                f"memx has to wrap {self._module}.{self._name}, which {package} "
                f"{getattr(sys.modules[package], '__version__', '')} does not have; install a "
                "version that memx supports, or a newer memx",
            ) from error

    def _find(self, owner: Any, name: str) -> Any:
        return getattr(owner, name)

    def _write(self, _old: Any, new: Any) -> None:
        setattr(self._owner(), self._name.rpartition(".")[2], new)


class _Imported(Target):
    """One that other modules take with `from ... import`, so that each has a name to replace."""

    def _write(self, old: Any, new: Any) -> None:
        for module in sys.modules.copy().values():
            # Not getattr(), which makes lazy modules import what they stand for.
            if issubclass(type(module), types.ModuleType):
                names = types.ModuleType.__getattribute__(module, "__dict__")
                if names.get(self._name) is old:
                    names[self._name] = new


class _ForPlainTensors:
    """A method that subclasses and `torch.Tensor.name` do not see.

    Subclasses such as lazy parameters are told which method was called, and compare it with
    PyTorch's own.
    """

    def __init__(self, original: Any, wrapped: Any) -> None:
        self._original, self._wrapped = original, wrapped
        self._types = sys.modules["torch"].Tensor, sys.modules["torch"].nn.Parameter

    def __get__(self, tensor: Any, owner: Any = None) -> Any:
        method = self._wrapped if type(tensor) in self._types else self._original
        return method.__get__(tensor, owner)


class _TensorMethod(Target):
    def _find(self, owner: Any, name: str) -> Any:
        return vars(owner).get(name) or getattr(owner, name)

    def _wrap(self) -> Any:
        return (
            _ForPlainTensors(self._original, super()._wrap()) if self._patches else self._original
        )

    def _write(self, old: Any, new: Any) -> None:
        owner, name = self._owner(), self._name.rpartition(".")[2]
        if new is vars(owner.__base__).get(name):
            delattr(owner, name)
        else:
            super()._write(old, new)


class _Property(_TensorMethod):
    def _wrap(self) -> Any:
        return Target._wrap(self)

    def _find(self, owner: Any, name: str) -> Any:
        return vars(owner).get(name) or vars(owner.__base__)[name]


class _Variable(Target):
    """One of the environment, whose value is None while it is not set."""

    def _read(self) -> Any:
        value = os.environ.get(self._name)
        return self._installed if value == self._installed else value

    def _write(self, _old: Any, new: Any) -> None:
        if new is None:
            os.environ.pop(self._name, None)
        else:
            os.environ[self._name] = new


class Patch:
    """`wrap` makes the replacement from what is there. Thread-safe."""

    def __init__(self, target: Target, wrap: Callable[[Any], Any]) -> None:
        self._target, self.wrap = target, wrap
        self._holds = 0
        self._owners: weakref.WeakSet[object] = weakref.WeakSet()

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        self._hold()
        try:
            yield
        finally:
            self._release()

    def keep_for(self, owner: object) -> None:
        """Applies it until the owner is gone."""
        if owner not in self._owners:
            self._hold()
            self._owners.add(owner)
            weakref.finalize(owner, self._release).atexit = False

    def _hold(self) -> None:
        self._target.prepare()
        with _lock:
            if self._holds == 0:
                self._target.add(self)
            self._holds += 1

    def _release(self) -> None:
        with _lock:
            self._holds -= 1
            if self._holds == 0:
                self._target.remove(self)


# While a model's file is open: a writer must not truncate it.
SAFETENSORS_NUMPY_WRITER = Target("safetensors.numpy", "serialize_file")
SAFETENSORS_TORCH_WRITER = Target("safetensors.torch", "serialize_file")
TORCH_ZIP_WRITER = Target("torch.serialization", "_open_zipfile_writer")

# While there are managed tensors on a machine with a GPU, and the first two also while loading.
TENSOR_COPY = _TensorMethod("torch", "Tensor.copy_")
TENSOR_TO = _TensorMethod("torch", "Tensor.to")
TENSOR_CUDA = _TensorMethod("torch", "Tensor.cuda")

# While loading.
SAFE_OPEN = _Imported("safetensors", "safe_open")
REGISTER_BUFFER = Target("torch.nn", "Module.register_buffer")
LOAD_FROM_STATE_DICT = Target("torch.nn", "Module._load_from_state_dict")
UNPICKLE_MODULE = Target("torch.nn", "Module.__setstate__")
SEQUENTIAL_LOADING = _Variable("os", "HF_DEACTIVATE_ASYNC_LOAD")

# While a module with managed weights lives.
REGISTER_PARAMETER = Target("torch.nn", "Module.register_parameter")
MODULE_APPLY = Target("torch.nn", "Module._apply")
LINEAR_FORWARD = Target("torch.nn", "Linear.forward")
EMBEDDING_FORWARD = Target("torch.nn", "Embedding.forward")
WEIGHT_CONVERSION = Target("transformers.core_model_loading", "WeightConverter.convert")
EXPERTS_FUNCTION = Target("transformers.integrations.moe", "ExpertsInterface.get_interface")
GROUPED_PRODUCT = Target("transformers.integrations.moe", "_grouped_mm")

# While a model is loaded for a GPU, and while it is paged there.
ALLOCATOR_WARMUP = Target("transformers.modeling_utils", "caching_allocator_warmup")
TENSOR_DATA = _Property("torch", "Tensor.data")
