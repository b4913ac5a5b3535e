"""For each folder and options, memx gives what the Auto class gives, and so does the capsule."""

import json
import shutil

import gguf
import peft
import pytest
import safetensors.torch
import torch
import transformers
from models import PROMPT, build_capsule, small_model
from quantised import compress, edit_config, to_fp8_blocks

import memx
from memx._torch import moving

pytestmark = pytest.mark.usefixtures("own_budget")
Auto = transformers.AutoModelForCausalLM
FOLDERS = {}


def folder_kind(*, capsule=True, auto=Auto):
    """The function fills a folder, and may return options."""

    def register(fill):
        FOLDERS[fill.__name__] = fill, capsule, auto

    return register


def tiny(kind="llama", dtype=torch.bfloat16, **options):
    return small_model(kind, **options).to(dtype)


def doubled(state):
    return {name: each * 2 for name, each in state.items()}


def save_adapter(base, folder):
    lora = peft.LoraConfig(target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    peft.get_peft_model(Auto.from_pretrained(base), lora).save_pretrained(folder)


def save_own_code(folder, **changes):
    tiny().save_pretrained(folder)
    (folder / "modeling_own.py").write_text(
        "import transformers\n"
        "class Negated(transformers.LlamaForCausalLM):\n"
        "    def forward(self, *args, **options):\n"
        "        return (-super().forward(*args, **options).logits,)\n"
    )
    edit_config(folder, auto_map={"AutoModelForCausalLM": "modeling_own.Negated"}, **changes)


@folder_kind()
def adapter_beside_its_base(folder):
    tiny().save_pretrained(folder)
    save_adapter(folder, folder)


@folder_kind()
def adapter_that_names_its_base(folder):
    tiny().save_pretrained(folder.parent / "base")
    save_adapter(folder.parent / "base", folder)


@folder_kind()
def own_code_over_a_known_architecture(folder):
    save_own_code(folder)
    return {"trust_remote_code": True}


@folder_kind()
def own_architecture(folder):
    save_own_code(folder, architectures=["Negated"])
    return {"trust_remote_code": True}


@folder_kind()
def own_code_that_is_not_trusted(folder):
    save_own_code(folder, architectures=["Negated"])
    return {"trust_remote_code": False}


@folder_kind()
def config_that_names_the_weights(folder):
    model = tiny()
    model.save_pretrained(folder)
    safetensors.torch.save_file(doubled(model.state_dict()), folder / "newer.safetensors")
    edit_config(folder, transformers_weights="newer.safetensors")


@folder_kind()
def config_with_another_dtype(folder):
    tiny(dtype=torch.float32).save_pretrained(folder)
    edit_config(folder, dtype="bfloat16")


@folder_kind()
def config_with_no_dtype_and_no_architecture(folder):
    tiny(dtype=torch.float16).save_pretrained(folder, max_shard_size="500KB")
    edit_config(folder, architectures=None, dtype=None)


@folder_kind()
def generation_settings_in_the_config(folder):
    tiny().save_pretrained(folder)
    (folder / "generation_config.json").unlink()
    edit_config(folder, max_length=33)


@folder_kind()
def options_for_the_config_and_the_keys(folder):
    model = tiny()
    model.save_pretrained(folder, variant="mine")
    state = {name.replace("mlp", "ffn"): each for name, each in model.state_dict().items()}
    safetensors.torch.save_file(state, folder / "model.mine.safetensors")
    options = {"variant": "mine", "key_mapping": {"ffn": "mlp"}, "torch_dtype": "float32"}
    return options | {"rms_norm_eps": 0.25, "attn_implementation": "eager"}


@folder_kind()
def missing_and_mismatched_weights(folder):
    tiny().save_pretrained(folder)
    return {"vocab_size": 5003, "num_hidden_layers": 3, "ignore_mismatched_sizes": True}


@folder_kind()
def shards_that_both_have_a_tensor(folder):
    tiny().save_pretrained(folder, max_shard_size="500KB")
    first, *_, last = sorted(folder.glob("*.safetensors"))
    state = doubled(safetensors.torch.load_file(first)) | safetensors.torch.load_file(last)
    safetensors.torch.save_file({name: each.clone() for name, each in state.items()}, last)


@folder_kind(auto=transformers.AutoModelForSequenceClassification)
def a_classifier(folder):
    config = tiny(pad_token_id=0).config
    transformers.LlamaForSequenceClassification(config).save_pretrained(folder)


@folder_kind(auto=transformers.AutoModelForSequenceClassification)
def a_subclass_of_a_classifier(folder):
    class MyLlamaForSequenceClassification(transformers.LlamaForSequenceClassification):
        pass

    MyLlamaForSequenceClassification(tiny(pad_token_id=0).config).save_pretrained(folder)


@folder_kind(auto=transformers.AutoModelForSequenceClassification)
def an_adapter_with_a_head_of_its_own(folder):
    tiny(pad_token_id=0).save_pretrained(folder.parent / "base")
    base = transformers.LlamaForSequenceClassification.from_pretrained(folder.parent / "base")
    lora = peft.LoraConfig(task_type="SEQ_CLS", target_modules=["q_proj"])
    peft.get_peft_model(base, lora).save_pretrained(folder)


@folder_kind()
def the_architecture_of_a_related_model(folder):
    tiny("mistral", sliding_window=2).save_pretrained(folder)
    edit_config(folder, architectures=["LlamaForCausalLM"])


@folder_kind(auto=transformers.T5EncoderModel)
def a_class_that_has_no_auto_class(folder):
    config = transformers.T5Config(vocab_size=5000, d_model=64, d_ff=128, num_layers=1)
    transformers.T5EncoderModel(config).save_pretrained(folder)


@folder_kind(capsule=False)
def a_pickle_beside_an_unrelated_file(folder):
    model = tiny()
    model.config.save_pretrained(folder)
    torch.save(model.state_dict(), folder / "pytorch_model.bin")
    safetensors.torch.save_file({"head": torch.ones(1, 128)}, folder / "value_head.safetensors")


@folder_kind(capsule=False)
def a_pickle_by_request(folder):
    model = tiny()
    model.save_pretrained(folder)
    torch.save(doubled(model.state_dict()), folder / "pytorch_model.bin")
    return {"use_safetensors": False}


@folder_kind(capsule=False)
def no_mapping_by_request(folder):
    tiny().save_pretrained(folder)
    return {"disable_mmap": True}


@folder_kind(capsule=False)
def a_gguf_file(folder):
    writer = gguf.GGUFWriter(folder / "tiny.gguf", "llama")
    writer.add_block_count(2)
    writer.add_context_length(64)
    writer.add_embedding_length(128)
    writer.add_feed_forward_length(256)
    writer.add_head_count(4)
    writer.add_head_count_kv(2)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_vocab_size(5000)
    writer.add_rope_dimension_count(32)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 2)
    for name, value in small_model().state_dict().items():
        kind = gguf.GGMLQuantizationType["Q8_0" if value.dim() == 2 else "F32"]
        stored = names.get_name(name, try_suffixes=(".weight",))
        writer.add_tensor(stored, gguf.quantize(value.numpy(), kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return {"gguf_file": "tiny.gguf"}


@folder_kind()
def fp8_that_is_dequantised(folder):
    tiny().save_pretrained(folder)
    to_fp8_blocks(folder)
    config = transformers.FineGrainedFP8Config(dequantize=True, weight_block_size=(64, 64))
    return {"quantization_config": config}


@folder_kind()
def compressed_tensors(folder):
    tiny().save_pretrained(folder)
    compress(folder)


@folder_kind()
def torchao(folder):
    from torchao.quantization import Int8WeightOnlyConfig

    tiny().save_pretrained(folder.parent / "plain")
    config = transformers.TorchAoConfig(Int8WeightOnlyConfig(version=2))
    Auto.from_pretrained(folder.parent / "plain", quantization_config=config).save_pretrained(
        folder
    )


@folder_kind()
def bitsandbytes_in_eight_bits(folder):
    tiny(dtype=torch.float16).save_pretrained(folder)
    return {"quantization_config": transformers.BitsAndBytesConfig(load_in_8bit=True)}


@folder_kind()
def bitsandbytes_saved_in_four_bits(folder):
    tiny(hidden_size=256).save_pretrained(folder.parent / "plain")
    config = transformers.BitsAndBytesConfig(load_in_4bit=True)
    Auto.from_pretrained(folder.parent / "plain", quantization_config=config).save_pretrained(
        folder
    )


def described(load, source, options):
    torch.manual_seed(0)
    model, info = load(source, output_loading_info=True, **options)
    with torch.no_grad():
        output = model(PROMPT)[0]
    config = model.config.to_dict() | {"_name_or_path": None}
    facts = type(model).__name__, config, getattr(model, "generation_config", None), info
    return model, facts, output


def with_marks(kind):
    needs_more = kind.startswith(("compressed_tensors", "torchao", "bitsandbytes"))
    return pytest.param(kind, marks=[pytest.mark.other_packages] * needs_more)


@pytest.mark.parametrize("kind", list(map(with_marks, FOLDERS)))
def test_the_model_is_the_same_and_its_weights_are_in_the_budget(kind, tmp_path):
    fill, has_capsule, auto = FOLDERS[kind]
    folder = tmp_path / "model"
    folder.mkdir()
    options = fill(folder) or {}
    _, expected_facts, expected = described(auto.from_pretrained, folder, options)

    def check(source):
        model, facts, output = described(memx.from_pretrained, source, options)
        assert facts == expected_facts
        assert output.dtype == expected.dtype and torch.equal(output, expected)
        assert moving.outside_of(model.modules()) == []

    check(folder)
    if has_capsule:
        capsule = build_capsule(folder, tmp_path / "model.memx")
        shutil.rmtree(folder)
        check(capsule)


def rename_weights(folder):
    (folder / "model.safetensors").rename(folder / "consolidated.safetensors")


def truncate_weights(folder):
    path = folder / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-1])


def lose_a_shard(folder):
    (folder / "model.safetensors").unlink()
    tiny().save_pretrained(folder, max_shard_size="500KB")
    max(folder.glob("*.safetensors")).unlink()


@pytest.mark.parametrize(
    ("spoil", "options", "has_capsule"),
    [
        (rename_weights, {}, True),
        (truncate_weights, {}, False),
        (lose_a_shard, {}, False),
        (lambda folder: (folder / "config.json").unlink(), {}, False),
        (lambda folder: (folder / "config.json").write_text("{"), {}, True),
        (lambda folder: edit_config(folder, model_type="unheard_of"), {}, True),
        (lambda folder: edit_config(folder, vocab_size=4999), {}, True),
        (lambda folder: None, {"variant": "fp16"}, True),
        (lambda folder: None, {"misspelt": 1}, True),
        (lambda folder: None, {"dtype": "bfloat17"}, True),
    ],
)
def test_what_transformers_refuses_is_refused_in_its_words(spoil, options, has_capsule, tmp_path):
    folder = tmp_path / "model"
    tiny().save_pretrained(folder)
    spoil(folder)
    with pytest.raises(Exception) as expected:  # noqa: B017
        Auto.from_pretrained(folder, **options)
    with pytest.raises(expected.type) as failure:
        memx.from_pretrained(folder, **options)
    assert str(failure.value) == str(expected.value)
    if has_capsule:
        with pytest.raises(expected.type) as failure:
            memx.from_pretrained(build_capsule(folder, tmp_path / "model.memx"), **options)
        assert "memx_" not in str(failure.value)


@pytest.mark.parametrize(
    "options",
    [
        {"disable_mmap": True},
        {"use_safetensors": False},
        {"gguf_file": "model.gguf"},
        {"device_map": "auto"},
        {"device_map": {"model": "cpu", "lm_head": "disk"}},
    ],
    ids=json.dumps,
)
def test_an_option_that_a_capsule_cannot_honour_is_refused(options, tmp_path):
    tiny().save_pretrained(tmp_path / "model")
    capsule = build_capsule(tmp_path / "model", tmp_path / "model.memx")
    with pytest.raises(memx.Error, match=f"{next(iter(options))}=.*memx-capsule extract"):
        memx.from_pretrained(capsule, **options)
