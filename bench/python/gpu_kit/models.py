"""The kit's models: real architectures with random BF16 weights."""

import dataclasses
import gc
from pathlib import Path
from typing import Any

import torch
import transformers

import memx
from gpu_kit import programs
from gpu_kit.outcome import Setup, mib, row
from memx._cuda import pytorch

AUTO: Any = transformers.AutoModelForCausalLM


def _device() -> str:
    """Without a GPU this raises, and says why."""
    return pytorch.open_device(torch.device("cuda"))[1].type


def _configs(small: bool) -> dict[str, Any]:
    width = 128 if small else 2048
    shared = {"vocab_size": 16 * width, "num_attention_heads": width // 64, "head_dim": 64}
    shared |= {"num_key_value_heads": max(width // 256, 1), "hidden_size": width}
    return {
        # The layers of Llama 3.2 1B.
        "dense": transformers.AutoConfig.for_model(
            "llama", intermediate_size=4 * width, num_hidden_layers=16, **shared
        ),
        # Those of Qwen3-30B-A3B, with narrower experts.
        "experts": transformers.AutoConfig.for_model(
            "qwen3_moe",
            moe_intermediate_size=64 if small else 256,
            num_experts=32 if small else 128,
            num_experts_per_tok=2 if small else 8,
            num_hidden_layers=8 if small else 4,
            **shared,
        ),
    }


def generate(setup: Setup) -> None:
    torch.manual_seed(0)
    for name, config in _configs(setup.small).items():
        with torch.device(_device()):
            model = AUTO.from_config(config, dtype=torch.bfloat16)
        model.generation_config.eos_token_id = None
        model.save_pretrained(setup.folder / name)
        row(name, f"generated {type(model).__name__}, {mib(2 * model.num_parameters())} of BF16")
        programs.run(
            "memx-capsule", "build", setup.folder / name, "-o", capsule_of(setup, name), quiet=True
        )


def capsule_of(setup: Setup, name: str) -> Path:
    return setup.folder / f"{name}.memx"


@dataclasses.dataclass
class Subject:
    """A model as transformers itself loads it for the GPU, and ways to load it through memx."""

    folder: Path
    capsule: Path
    plain: Any

    @staticmethod
    def load(setup: Setup, name: str) -> "Subject":
        torch.set_grad_enabled(False)
        memx.set_budget("auto")
        plain = AUTO.from_pretrained(setup.folder / name, device_map=_device())
        # Frozen like memx's, since matmul chooses its algorithm by that too.
        return Subject(setup.folder / name, capsule_of(setup, name), plain.requires_grad_(False))

    @property
    def size(self) -> int:
        return sum(weight.nbytes for weight in self.plain.parameters())

    def paged(self, share: float | None, source: Path | None = None) -> Any:
        """With that share of its size in VRAM. Models share one budget, so drop the last first."""
        gc.collect()
        budget = "100%" if share is None else int(self.size * share)
        return memx.from_pretrained(source or self.capsule, device="cuda", vram_budget=budget)

    def prompt(self, length: int) -> torch.Tensor:
        seeded = torch.Generator().manual_seed(length)
        tokens = torch.randint(self.plain.config.vocab_size, (1, length), generator=seeded)
        return tokens.to(self.plain.device)
