"""Puts the weights of any torch.nn.Module into managed memory."""

from __future__ import annotations

import collections
import errno
from typing import TYPE_CHECKING, TypeVar

from memx._loading import load_file
from memx._memory.process import apply_budget
from memx._native.library import Error, StrPath

if TYPE_CHECKING:
    import torch

Module = TypeVar("Module", bound="torch.nn.Module")


def manage(module: Module, *, budget: int | str | None = None) -> Module:
    """Moves a module's parameters and buffers into memx, one at a time, and returns the module.

    They stay the same objects, so ties and optimizers are not affected. Tensors that are under
    16 KiB, on other devices, sparse or in shared memory stay where they are.
    """
    apply_budget(budget)
    _adopt(module)
    return module


def _adopt(module: torch.nn.Module) -> None:
    from memx._hf import scope
    from memx._torch.adoption import Adoption

    adoption = Adoption(type(module).__name__)
    scope.serve_transformers(adoption)
    adoption.settle(list(module.modules()), by_request=True)


def _listed(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")


def load_into(
    module: torch.nn.Module,
    path: StrPath,
    *,
    strict: bool = True,
    budget: int | str | None = None,
    writable: bool = True,
) -> tuple[list[str], list[str]]:
    """Replaces a module's parameters and buffers with what load_file() finds at `path`.

    They take the stored dtype, and may have been on the meta device. Tied weights stay tied, and
    need only one of their names in the file. Returns the names that are missing from the file and
    those that the module lacks. With `strict` either raises Error, as a wrong shape always does,
    and the module is then unchanged.
    """
    import torch

    stored = load_file(path, budget=budget, writable=writable)
    current = module.state_dict(keep_vars=True)
    ties = collections.defaultdict(list)
    for name, value in current.items():
        ties[id(value) if isinstance(value, torch.Tensor) else name].append(name)

    replacements, missing, problems = {}, [], []
    for names in ties.values():
        found = [name for name in names if name in stored]
        if not found:
            missing += names
            continue
        old, new = current[found[0]], stored[found[0]]
        is_sized = isinstance(old, torch.Tensor) and not torch.nn.parameter.is_lazy(old)
        if is_sized and old.shape != new.shape:
            problems.append(f"{found[0]} is {list(new.shape)}, not {list(old.shape)}")
        elif not all(_same_bits(new, stored[name]) for name in found[1:]):
            problems.append(f"{_listed(found)} are tied in the module but differ in the file")
        elif isinstance(old, torch.nn.Parameter):
            if old.requires_grad and not (new.is_floating_point() or new.is_complex()):
                problems.append(f"{found[0]} is {new.dtype}, which cannot have a gradient")
            else:
                new = torch.nn.Parameter(new, old.requires_grad)
        replacements.update(dict.fromkeys(names, new))

    unexpected = [name for name in stored if name not in current]
    if strict and missing:
        problems.insert(0, f"the file lacks {_listed(missing)}")
    if strict and unexpected:
        problems.insert(0, f"the module lacks {_listed(unexpected)}")
    if problems:
        raise Error(
            errno.EINVAL,
            f"{path}: does not fit this {type(module).__name__}: {'; '.join(problems[:5])}",
        )
    module.load_state_dict(replacements, strict=False, assign=True)
    _adopt(module)
    return missing, unexpected


def _same_bits(one: torch.Tensor, other: torch.Tensor) -> bool:
    import torch

    if (one.dtype, one.shape) != (other.dtype, other.shape):
        return False
    return torch.equal(one.reshape(-1).view(torch.uint8), other.reshape(-1).view(torch.uint8))
