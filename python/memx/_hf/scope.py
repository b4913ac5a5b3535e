"""The scope in which loaders get their tensors from memx."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import torch

from memx import _patches
from memx._hf import conversions, experts
from memx._memory import multiply
from memx._patches import Patch
from memx._torch.adoption import Adoption
from memx._torch.loading import Loading

if TYPE_CHECKING:
    from memx._hf.opener import Opener

_openers: weakref.WeakKeyDictionary[Loading, Opener] = weakref.WeakKeyDictionary()


def serve_transformers(adoption: Adoption) -> None:
    """Applies the patches for transformers' models, if the program uses that library."""
    if "transformers.core_model_loading" in sys.modules:
        conversions.PATCH.keep_for(adoption)
    if "transformers.integrations.moe" in sys.modules and multiply.is_enabled():
        for patch in experts.PATCHES:
            patch.keep_for(adoption)


def _wrap_safe_open(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original, updated=())
    def safe_open(filename: Any, framework: str, *arguments: Any, **options: Any) -> Any:
        loading = Loading.current()
        device = arguments[0] if arguments else options.get("device")
        if loading is None or framework not in ("pt", "torch", "pytorch") or device not in _HOST:
            return original(filename, framework, *arguments, **options)
        # It may have been imported inside the block.
        serve_transformers(loading.adoption)
        return _openers[loading].open(original, filename, options.get("backend") != "pread")

    return safe_open


_HOST = (None, "cpu")
_SAFE_OPEN = Patch(_patches.SAFE_OPEN, _wrap_safe_open)
# transformers' threads would otherwise run ahead, and cast the whole model into RAM.
_SEQUENTIAL = Patch(_patches.SEQUENTIAL_LOADING, lambda _before: "1")


@contextlib.contextmanager
def answering(
    loading: Loading, writable: bool, present: Callable[[torch.Tensor], torch.Tensor] | None = None
) -> Iterator[Opener | None]:
    """Yields None where safetensors is not installed, so that no loader can ask for it."""
    serve_transformers(loading.adoption)
    with contextlib.ExitStack() as stack:
        stack.enter_context(loading.under_way())
        stack.enter_context(_SEQUENTIAL.applied())
        if importlib.util.find_spec("safetensors") is not None:
            from memx._hf.opener import Opener

            _openers[loading] = Opener(writable, present or (lambda tensor: tensor))
            stack.callback(_openers.pop, loading)
            stack.enter_context(_SAFE_OPEN.applied())
        yield _openers.get(loading)
    serve_transformers(loading.adoption)
