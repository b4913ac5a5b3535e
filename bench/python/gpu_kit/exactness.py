"""Weights, logits and tokens, bit for bit against transformers' own device_map="cuda"."""

from typing import Any

import torch

import memx
from gpu_kit.models import Subject
from gpu_kit.outcome import Setup, mib, require, row


def require_same_bits(got: torch.Tensor, wanted: torch.Tensor, what: str) -> None:
    def bits(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.clone().contiguous().reshape(-1).view(torch.uint8)

    same = got.shape == wanted.shape and torch.equal(bits(got), bits(wanted))
    require(same, f"{what} differs from the ordinary model's")


def require_same_logits(subject: Subject, paged: Any, when: str) -> None:
    for length in (1, 3, 200):
        got, wanted = (model(subject.prompt(length)).logits for model in (paged, subject.plain))
        require(wanted.isfinite().all(), "the ordinary model's logits are not finite")
        require_same_bits(got, wanted, f"a logit of {length} tokens {when}")


def _require_same_model(subject: Subject, paged: Any, when: str) -> None:
    require_same_logits(subject, paged, when)
    options = {"max_new_tokens": 6, "do_sample": False, "pad_token_id": 0}
    options |= {"output_logits": True, "return_dict_in_generate": True}
    got, wanted = (each.generate(subject.prompt(8), **options) for each in (paged, subject.plain))
    require_same_bits(torch.cat(got.logits), torch.cat(wanted.logits), f"generating {when}")
    originals = dict(subject.plain.named_parameters()) | dict(subject.plain.named_buffers())
    for name, tensor in (*paged.named_parameters(), *paged.named_buffers()):
        require(tensor.device == subject.plain.device, f"{name} is on {tensor.device}")
        require_same_bits(tensor, originals[name], f"{name} {when}")
    require(memx.feed_of(paged).stats().has_kernel, "the GPU does not decode; see the warning")
    row(when, "the same weights, logits and tokens")


def _under_each_budget(subject: Subject) -> None:
    _require_same_model(subject, subject.paged(None), "when it fits")
    _require_same_model(subject, subject.paged(0.5, subject.folder), "in half, from safetensors")
    memx.set_budget(max(subject.size // 4, 32 << 20))
    _require_same_model(subject, subject.paged(0.5), "in half, with little RAM")


def dense(setup: Setup) -> None:
    _under_each_budget(Subject.load(setup, "dense"))


def experts(setup: Setup) -> None:
    subject = Subject.load(setup, "experts")
    paged = subject.paged(0.5)
    feed, config = memx.feed_of(paged), paged.config
    for _ in range(3):
        before = feed.stats()
        paged(subject.prompt(1))
    delivered = feed.stats().delivered_bytes - before.delivered_bytes
    offloaded = before.tensor_bytes - before.resident_bytes
    row("one token", f"{mib(delivered)} sent of the {mib(offloaded)} that are offloaded")
    chosen = config.num_experts_per_tok / config.num_experts
    require(0 < delivered < 2 * chosen * offloaded, "experts were sent that no token chose")
    del paged, feed
    _under_each_budget(subject)


def sleep_and_wake(setup: Setup) -> None:
    subject = Subject.load(setup, "dense")
    paged = subject.paged(0.75)
    require_same_logits(subject, paged, "before sleep")
    for disk in (False, True):
        before = memx.cuda.device_info()
        memx.sleep(paged, disk=disk)
        asleep = memx.cuda.device_info()
        require(asleep.mapped_bytes + asleep.allocated_bytes == 0, "a sleeping model has VRAM")
        memx.wake(paged)
        require_same_logits(subject, paged, "after sleep")
        freed = mib(asleep.free_bytes - before.free_bytes)
        row(f"sleep, disk={disk}", f"the driver got {freed} back; the same logits after waking")


def graphs(setup: Setup) -> None:
    subject = Subject.load(setup, "dense")
    paged, token = subject.paged(None), subject.prompt(1)

    def capture(model: Any) -> tuple[torch.cuda.CUDAGraph, torch.Tensor]:
        model(token, use_cache=False)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            return graph, model(token, use_cache=False).logits

    (ours, got), (theirs, wanted) = capture(paged), capture(subject.plain)

    def replay(when: str) -> None:
        token.add_(1).remainder_(paged.config.vocab_size)
        got.zero_()
        ours.replay()
        theirs.replay()
        require_same_bits(got, wanted, f"a graph's logit {when}")
        row(f"a whole pass {when}", "the same logits")

    replay("replayed")
    memx.cuda.set_budget(subject.size // 2)
    replay("under pressure")
    memx.cuda.set_budget(None)
    memx.sleep(paged)
    memx.wake(paged)
    replay("after sleep")
    memx.feed_of(paged).release_captured()
    memx.cuda.set_budget(subject.size // 2)
    require_same_logits(subject, paged, "after the graph")
