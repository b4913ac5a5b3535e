"""Models for other packages' loaders. Each kind saves one, and then loads and runs it."""

import json

import torch
from models import PROMPT, small_model


def _language_model(folder, is_large, **options):
    sizes = {"hidden_size": 512, "intermediate_size": 1536, "num_hidden_layers": 24}
    small_model(**(sizes if is_large else {}), **options).bfloat16().save_pretrained(folder)


def _tokenizer(folder):
    import tokenizers
    import transformers

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "a": 1, "b": 2}, "?"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="?")
    tokenizer.save_pretrained(folder)


class Pipeline:
    def save(self, folder, is_large):
        _language_model(folder, is_large)
        _tokenizer(folder)

    def load(self, folder):
        import transformers

        self._pipeline = transformers.pipeline("feature-extraction", str(folder))
        return self._pipeline.model

    def run(self):
        return self._pipeline("a b a", return_tensors=True)


class SentenceTransformer:
    def save(self, folder, is_large):
        import sentence_transformers
        import transformers
        from sentence_transformers.sentence_transformer import modules

        width, layers = (768, 4) if is_large else (96, 1)
        config = transformers.BertConfig(
            vocab_size=3, hidden_size=width, intermediate_size=4 * width, num_hidden_layers=layers
        )
        transformers.BertModel(config).save_pretrained(folder / "bert")
        _tokenizer(folder / "bert")
        parts = [
            modules.Transformer(str(folder / "bert")),
            modules.Pooling(width),
            modules.Dense(width, 2048),
        ]
        sentence_transformers.SentenceTransformer(modules=parts).save(str(folder / "model"))

    def load(self, folder):
        import sentence_transformers

        self._model = sentence_transformers.SentenceTransformer(str(folder / "model"))
        return self._model

    def run(self):
        return self._model.encode(["a b", "b b a"], convert_to_tensor=True)


class Diffusers:
    dtype = torch.float32

    def save(self, folder, is_large):
        import diffusers

        unet = diffusers.UNet2DModel(
            sample_size=8,
            # Deep and narrow: a convolution copies its weight, and malloc keeps a few such copies.
            block_out_channels=(192, 192) if is_large else (32, 32),
            layers_per_block=5 if is_large else 2,
            down_block_types=("DownBlock2D", "AttnDownBlock2D"),
            up_block_types=("AttnUpBlock2D", "UpBlock2D"),
        )
        pipeline = diffusers.DDPMPipeline(unet.to(self.dtype), diffusers.DDPMScheduler())
        pipeline.save_pretrained(folder, max_shard_size="60MB")

    def load(self, folder):
        import diffusers

        self._pipeline = diffusers.DiffusionPipeline.from_pretrained(folder)
        return self._pipeline.unet

    def run(self):
        options = {"generator": torch.manual_seed(0), "num_inference_steps": 2, "output_type": "np"}
        return torch.from_numpy(self._pipeline(**options).images)


class CastingDiffusers(Diffusers):
    """diffusers loads every checkpoint as float32 unless it is told otherwise."""

    dtype = torch.float16


class Timm:
    def save(self, folder, is_large):
        import safetensors.torch
        import timm

        sizes = {"embed_dim": 768, "depth": 4} if is_large else {"embed_dim": 48, "depth": 1}
        sizes |= {"img_size": 32, "num_classes": 10}
        model = timm.create_model("vit_base_patch16_224", **sizes)
        safetensors.torch.save_file(model.state_dict(), folder / "model.safetensors")
        config = {"architecture": "vit_base_patch16_224", "model_args": sizes, "num_classes": 10}
        (folder / "config.json").write_text(json.dumps(config | {"pretrained_cfg": {}}))

    def load(self, folder):
        import timm

        self._model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
        return self._model

    def run(self):
        return self._model(torch.rand(1, 3, 32, 32, generator=torch.manual_seed(0)))


class Peft:
    def save(self, folder, is_large):
        import peft
        import transformers

        _language_model(folder / "base", is_large)
        base = transformers.AutoModelForCausalLM.from_pretrained(folder / "base")
        lora = peft.LoraConfig(target_modules=["q_proj", "up_proj"], init_lora_weights=False)
        peft.get_peft_model(base, lora).save_pretrained(folder / "adapter")

    def load(self, folder):
        import peft
        import transformers

        base = transformers.AutoModelForCausalLM.from_pretrained(folder / "base")
        self._model = peft.PeftModel.from_pretrained(base, folder / "adapter")
        return self._model

    def run(self):
        return self._model(PROMPT).logits


class Transformers:
    options = {}

    def save(self, folder, is_large):
        _language_model(folder, is_large)

    def load(self, folder):
        import transformers

        self._model = transformers.AutoModelForCausalLM.from_pretrained(folder, **self.options)
        return self._model

    def run(self):
        return self._model(PROMPT).logits


class Pickle(Transformers):
    def save(self, folder, is_large):
        import safetensors.torch

        super().save(folder, is_large)
        state = safetensors.torch.load_file(folder / "model.safetensors")
        torch.save(
            {name: each.clone() for name, each in state.items()}, folder / "pytorch_model.bin"
        )
        (folder / "model.safetensors").unlink()


class Float(Transformers):
    """Converted once it has been loaded."""

    def run(self):
        return self._model.float()(PROMPT).logits


class BitsAndBytes(Transformers):
    @property
    def options(self):
        import transformers

        return {"quantization_config": transformers.BitsAndBytesConfig(load_in_8bit=True)}


class CompressedTensors(Transformers):
    """FP8, which is unpacked at the first forward."""

    def save(self, folder, is_large):
        from quantised import compress

        super().save(folder, is_large)
        compress(folder)


KINDS = {
    kind.__name__: kind
    for kind in (Pipeline, SentenceTransformer, Diffusers, CastingDiffusers, Timm, Peft)
    + (Pickle, Float, BitsAndBytes, CompressedTensors)
}
