"""Checkpoints as dictionaries of arrays or tensors, and the scope for other loaders."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy.typing as npt

from memx._hf import hub
from memx._memory.dtypes import array_of
from memx._memory.files import Checkpoint
from memx._memory.process import apply_budget
from memx._native.library import StrPath, require

if TYPE_CHECKING:
    import torch


@overload
def load_file(
    path: StrPath,
    *,
    framework: Literal["torch"] = ...,
    budget: int | str | None = ...,
    writable: bool = ...,
) -> dict[str, torch.Tensor]: ...
@overload
def load_file(
    path: StrPath,
    *,
    framework: Literal["numpy"],
    budget: int | str | None = ...,
    writable: bool = ...,
) -> dict[str, npt.NDArray[Any]]: ...
def load_file(
    path: StrPath,
    *,
    framework: str = "torch",
    budget: int | str | None = None,
    writable: bool = True,
) -> dict[str, Any]:
    """Opens a safetensors or GGUF file, a capsule, an index of shards, a folder or a hub name.

    Nothing is read until it is touched, and a file stays open as long as any of its tensors
    lives. Writes are kept in memx and never reach the file. `writable=False` is faster, but
    PyTorch has no read-only tensors, and a write to one then ends the process.

    A dtype that neither framework has comes as uint8: a row of bytes for each row of a quantized
    GGUF tensor, and one flat run of bytes for any other.

    `budget` is given to set_budget(); None leaves the budget as it is.
    """
    if framework == "torch":
        require("torch", 'memx.load_file() without framework="numpy"')
        from memx._torch.tensors import tensor_of

        convert: Any = tensor_of
    elif framework == "numpy":
        convert = array_of
    else:
        raise ValueError(f'framework must be "torch" or "numpy", not {framework!r}')

    apply_budget(budget)
    checkpoint = Checkpoint(hub.path_of(path), writable)
    return {entry.name: convert(checkpoint, entry) for entry in checkpoint.entries}


def load_metadata(path: StrPath) -> dict[str, Any]:
    """safetensors' `__metadata__`, or GGUF's keys and values, of what load_file() takes."""
    return Checkpoint(hub.path_of(path), writable=False).metadata()


@contextlib.contextmanager
def loading(*, budget: int | str | None = None, writable: bool = True) -> Iterator[None]:
    """Whatever this thread loads inside the block has its weights in memx.

        with memx.loading(budget="2GiB"):
            pipe = diffusers.DiffusionPipeline.from_pretrained(name)

    The loader makes all its own choices. Tensors that it reads from safetensors files are paged
    from those files, and other weights of its modules move into memx as they are made. `budget`
    and `writable` are as for load_file().
    """
    require("torch", "memx.loading()")
    from memx._hf import scope
    from memx._torch.loading import Loading

    apply_budget(budget)
    with scope.answering(Loading("loaded weights", adopts=True), writable):
        yield
