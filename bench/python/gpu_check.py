"""Checks memx.from_pretrained(device="cuda") on a real card, and measures it.

Every weight and every logit must equal, bit for bit, those of the same model loaded the ordinary
way, so choose a model that fits the card twice. Exits with 1 if anything differs, and with 3 if
only a target is missed. memx-gpu-check measures the link and the decode kernel.
"""

import argparse
import statistics
import sys
import time
from typing import Any

import torch

import memx

TARGET_OVERHEAD = 0.02


class Mismatch(Exception):
    pass


def report(title: str, result: str) -> None:
    print(f"{title:<28}{result}", flush=True)


def mib(size: int) -> str:
    return f"{size / 2**20:.0f} MiB"


def require_same_bits(got: torch.Tensor, wanted: torch.Tensor, what: str) -> None:
    def bits(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.clone().contiguous().reshape(-1).view(torch.uint8)

    if got.shape != wanted.shape or not torch.equal(bits(got), bits(wanted)):
        raise Mismatch(f"{what} differs from the ordinary model's")


class Check:
    def __init__(self, name: str, gpu: int, rounds: int) -> None:
        self.name = name
        self.gpu = gpu
        self.rounds = rounds
        self.load("100%")
        self.size = self.feed.stats().tensor_bytes
        # Frozen like the other, since matmul chooses its algorithm by that too.
        self.plain = memx.from_pretrained(name).requires_grad_(False)
        self.plain._apply(lambda tensor: tensor.clone().to(self.paged.device))
        largest = max(weight.nbytes for weight in self.plain.parameters())
        self.tight_budget = max(self.size // 2, largest * 3 // 2)

        words = self.plain.get_input_embeddings().num_embeddings
        prompt = torch.randint(words, (1, 32), generator=torch.Generator().manual_seed(0))
        self.prompt = prompt.to(self.paged.device)
        decoder = "GPU" if self.feed.stats().has_kernel else "CPU"
        report("model", f"{name}, {mib(self.size)} paged, decoded by the {decoder}")

    def load(self, vram_budget: int | str) -> None:
        self.paged = memx.from_pretrained(self.name, device=self.gpu, vram_budget=vram_budget)
        self.feed = memx.feed_of(self.paged)

    def logits(self, model: Any) -> torch.Tensor:
        logits: torch.Tensor = model(self.prompt, use_cache=False).logits
        return logits

    def require_same_logits(self, when: str) -> None:
        require_same_bits(self.logits(self.paged), self.logits(self.plain), f"a logit {when}")

    def seconds(self, *models: Any) -> list[float]:
        """The median pass of each. They take turns, so that drift hits them alike."""
        times: list[list[float]] = [[] for _ in models]
        for _ in range(self.rounds):
            for model, own in zip(models, times, strict=True):
                memx.cuda.synchronize(self.gpu)
                start = time.perf_counter()
                self.logits(model)
                memx.cuda.synchronize(self.gpu)
                own.append(time.perf_counter() - start)
        return [statistics.median(own) for own in times]

    def when_it_fits(self) -> bool:
        """Returns whether the target is met."""
        self.require_same_logits("of a model that fits")
        paged, plain = self.seconds(self.paged, self.plain)
        extra = paged / plain - 1
        met = extra < TARGET_OVERHEAD
        report(
            "a pass that fits",
            f"{paged * 1e3:.2f} ms against {plain * 1e3:.2f} ms, {extra:+.1%}; "
            f"target under {TARGET_OVERHEAD:.0%}: {'met' if met else 'MISSED'}",
        )
        return met

    def under_eviction(self) -> None:
        del self.paged, self.feed
        self.load(self.tight_budget)
        for name, weight in self.paged.named_parameters():
            require_same_bits(weight, self.plain.get_parameter(name), name)
        for _ in range(3):
            self.require_same_logits("under eviction")
        texts = [
            model.generate(self.prompt, max_new_tokens=self.rounds, do_sample=False)
            for model in (self.paged, self.plain)
        ]
        require_same_bits(texts[0], texts[1], "a generated token")

        before = self.feed.stats()
        (seconds,) = self.seconds(self.paged)
        after = self.feed.stats()
        delivered = (after.delivered_bytes - before.delivered_bytes) // self.rounds
        sent = (after.sent_bytes - before.sent_bytes) // self.rounds
        report("weights, logits and tokens", f"right in {mib(self.tight_budget)} of VRAM")
        report(
            "a pass under eviction",
            f"{seconds * 1e3:.2f} ms; {mib(delivered)} delivered as {mib(sent)}, "
            f"{delivered / seconds / 1e9:.1f} GB/s",
        )
        memx.cuda.set_budget(None, self.gpu)

    def through_sleep(self) -> None:
        for disk in (False, True):
            memx.sleep(self.paged, disk=disk)
            if (asleep := self.feed.stats()).resident_bytes + asleep.temporary_bytes:
                raise Mismatch("a sleeping model still has device memory")
            memx.wake(self.paged)
            self.require_same_logits("after sleep")
        report("sleep and wake", "right")

    def with_the_allocator(self) -> None:
        memx.cuda.set_budget(self.size + self.tight_budget, self.gpu)
        self.require_same_logits("before the allocator")
        before = self.feed.stats().resident_bytes
        allocator: Any = memx.vram_allocator()
        pool = torch.cuda.MemPool(allocator.allocator())
        with torch.cuda.use_mem_pool(pool):
            activations = torch.ones(self.size, dtype=torch.uint8, device=self.paged.device)
        evicted = before - self.feed.stats().resident_bytes
        if evicted <= 0:
            raise Mismatch("the allocator evicted nothing")
        self.require_same_logits("beside activations")
        if int(activations.min()) != 1 or int(activations.max()) != 1:
            raise Mismatch("paging wrote over activations")
        del activations
        memx.cuda.set_budget(None, self.gpu)
        report("pluggable allocator", f"right; {mib(evicted)} of weights made room")

    def in_a_graph(self) -> None:
        """Only the output layer, as few models can be captured whole without preparation."""
        head, plain_head = (model.get_output_embeddings() for model in (self.paged, self.plain))
        hidden = torch.randn_like(plain_head.weight[:8])
        wanted = plain_head(hidden)
        self.feed.prioritize()
        head(hidden)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            got = head(hidden)
        graph.replay()
        first = got.clone()
        # A capture may use another algorithm, and so round differently.
        if not torch.allclose(first, wanted, rtol=0.02, atol=0.02 * float(wanted.abs().max())):
            raise Mismatch("a graph's result differs from the ordinary model's")
        memx.sleep(self.paged)
        memx.wake(self.paged)
        got.zero_()
        graph.replay()
        require_same_bits(got, first, "a graph's result after sleep")
        self.feed.release_captured()
        report("CUDA graph", "right, also after sleep")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--device", type=int, default=0, help="the GPU's number")
    parser.add_argument("--rounds", type=int, default=30, help="passes for each figure")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    try:
        check = Check(arguments.model, arguments.device, arguments.rounds)
        with torch.no_grad(), torch.cuda.device(arguments.device):
            met = check.when_it_fits()
            check.under_eviction()
            check.through_sleep()
            check.with_the_allocator()
            check.in_a_graph()
    except (Mismatch, memx.Error) as error:
        print(f"gpu_check: {error}", file=sys.stderr)
        return 1
    return 0 if met else 3


if __name__ == "__main__":
    sys.exit(main())
