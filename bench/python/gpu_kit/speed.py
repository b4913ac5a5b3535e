"""Time for a pass, beside the model in plain VRAM and accelerate's offload to the CPU."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

import memx
from gpu_kit.models import AUTO, Subject
from gpu_kit.outcome import Outcome, Setup, mib, row

TARGET_OVERHEAD = 0.02
_CONTEXT_TOKENS = 16
_WARM_UPS = 3
_LEAST_ROUNDS = 5

Pass = Callable[[], object]


def _one_token(subject: Subject, model: Any) -> Pass:
    """Steps through one fixed text, so that a mixture chooses other experts each time."""
    text = subject.prompt(1024)
    # The cache's name depends on the release of transformers.
    _, (keyword, cache) = model(text[:, :_CONTEXT_TOKENS]).items()
    position = 0

    def step() -> None:
        nonlocal position
        position = (position + 1) % text.shape[1]
        model(text[:, position, None], **{keyword: cache})
        cache.crop(-1)

    return step


def _long_prompt(subject: Subject, model: Any) -> Pass:
    prompt = subject.prompt(subject.plain.config.hidden_size)
    return lambda: model(prompt, use_cache=False, logits_to_keep=1)


class Race:
    def __init__(self, setup: Setup, name: str) -> None:
        self.subject = Subject.load(setup, name)
        self._seconds = 0 if setup.small else 2.5
        tokens = self.subject.plain.config.hidden_size
        self.works = {"one token": _one_token, f"{tokens} tokens": _long_prompt}

    def times(self, work: Callable[[Subject, Any], Pass], *models: Any) -> list[list[float]]:
        """The models take turns in alternating order, so that drift hits them alike."""
        turns = [(work(self.subject, model), list[float]()) for model in models]
        end, rounds = time.monotonic() + self._seconds, 0
        while rounds < _WARM_UPS + _LEAST_ROUNDS or time.monotonic() < end:
            for run, times in turns if rounds % 2 else reversed(turns):
                start = time.perf_counter()
                run()
                # The whole device, so that what was sent ahead is not free of charge.
                memx.cuda.synchronize()
                times.append(time.perf_counter() - start)
            rounds += 1
        return [times[_WARM_UPS:] for _, times in turns]

    def when_it_fits(self) -> Outcome:
        paged, outcome = self.subject.paged(None), Outcome.PASSED
        for title, work in self.works.items():
            ours, plain = self.times(work, paged, self.subject.plain)
            extra = _ratio(ours, plain) - 1
            met = extra < TARGET_OVERHEAD
            outcome = outcome if met else Outcome.MISSED
            row(
                f"fits, {title}",
                f"{_ms(ours)} against {_ms(plain)}, {extra:+.1%} in {len(ours)} rounds; "
                f"target under {TARGET_OVERHEAD:.0%}: {'met' if met else 'MISSED'}",
            )
        return outcome

    def in_half(self) -> None:
        subject = self.subject
        offloaded = AUTO.from_pretrained(
            subject.folder, device_map="auto", max_memory={0: subject.size // 2, "cpu": "1024GiB"}
        )
        paged = subject.paged(0.5)
        # Fills the pinned pool with every expert.
        _long_prompt(subject, paged)()
        for title, work in self.works.items():
            ours, theirs = self.times(work, paged, offloaded)
            row(
                f"half, {title}",
                f"{_ms(ours)} against accelerate's {_ms(theirs)}, {_ratio(theirs, ours):.1f}x as "
                f"fast in {len(ours)} rounds",
            )
        del paged
        self._with_little_ram()

    def _with_little_ram(self) -> None:
        budget = max(self.subject.size // 4, 32 << 20)
        memx.set_budget(budget)
        paged = self.subject.paged(0.5)
        for title, work in self.works.items():
            (ours,) = self.times(work, paged)
            row(f"half, {mib(budget)} of RAM, {title}", f"{_ms(ours)} in {len(ours)} rounds")


def _ms(times: list[float]) -> str:
    return f"{statistics.median(times) * 1e3:.2f} ms"


def _ratio(times: list[float], baseline: list[float]) -> float:
    return statistics.median(one / other for one, other in zip(times, baseline, strict=True))


def _race(setup: Setup, name: str) -> Outcome:
    race = Race(setup, name)
    outcome = race.when_it_fits()
    race.in_half()
    torch.cuda.empty_cache()
    return outcome


def dense(setup: Setup) -> Outcome:
    return _race(setup, "dense")


def experts(setup: Setup) -> Outcome:
    return _race(setup, "experts")
