"""transformers subjects, built by the real library."""

import copy
import json
import socket
import sys

import pytest
import torch
import transformers

from gradparity.common.subject import BadSubject, Unsupported
from gradparity.subjects import hf

TINY = {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "hidden_size": 48,
    "intermediate_size": 96,
    "num_hidden_layers": 3,
    "num_attention_heads": 6,
    "num_key_value_heads": 3,
    "vocab_size": 500,
    "rope_theta": 10000.0,
}


def load(name, full_size=False, pretrained=False, trust_remote_code=False):
    torch.manual_seed(0)
    return hf.load(str(name), full_size=full_size, pretrained=pretrained, trust_remote_code=trust_remote_code)


def save(folder, settings):
    folder.mkdir(parents=True, exist_ok=True)
    text = settings if isinstance(settings, str) else json.dumps(settings)
    (folder / "config.json").write_bytes(text.encode())
    return folder


def trained(subject):
    """The names of the parameters that one step gives a gradient that is not zero."""
    model = copy.deepcopy(subject.model)
    model(**subject.batches[0])[0].square().sum().backward()  # The loss, where there is one.
    gradients = {name: each.grad for name, each in model.named_parameters() if each.grad is not None}
    assert all(each.isfinite().all() for each in gradients.values())
    return [name for name, each in gradients.items() if each.any()]


def same_weights(one, other):
    torch.testing.assert_close(one.state_dict(), other.state_dict(), rtol=0, atol=0)


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    """Stands in for the resolver, so that no test can reach a host, and fails one that tries."""
    asked = []

    def refuse(host, *_, **__):
        asked.append(host)
        pytest.fail(f"tried to reach {host}")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    yield
    assert not asked


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("llama", ["layers.1.self_attn", "lm_head"]),
        ("t5", ["encoder.block.1", "EncDecAttention"]),
        ("opt", ["layers.1.fc1"]),
        ("bart", ["encoder.layers.1", "encoder_attn"]),
        ("bert", ["layer.1.attention", "cls.predictions"]),
        ("ViTForImageClassification", ["patch_embeddings", "classifier"]),
        ("BertForQuestionAnswering", ["qa_outputs"]),
        ("LlamaForSequenceClassification", ["score"]),
        ("T5ForSequenceClassification", ["classification_head"]),
        ("pvt_v2", ["layers.3.blocks.1"]),
        ("mobilevit", ["layer.4.transformer.layer.0.attention.attention.query"]),
        ("swin", ["layers.3.blocks.1"]),
        ("deepseek_v3", ["layers.0.mlp.up_proj", "layers.1.mlp.experts", "shared_experts"]),
        ("switch_transformers", ["block.0.layer.1.mlp.wi", "block.1.layer.1.mlp.experts"]),
        ("jamba", ["mamba", "self_attn", "experts"]),
        ("mamba2", ["layers.1.mixer"]),
        ("clip", ["vision_model.encoder", "text_model.encoder"]),
        ("llava_next", ["vision_tower", "language_model"]),
        ("qwen2_5_vl", ["visual.blocks.1", "language_model"]),
        ("gemma4", ["vision_tower", "audio_tower", "language_model"]),
        ("whisper", ["encoder.conv1", "decoder.layers.1"]),
        ("wav2vec2", ["feature_extractor", "lm_head"]),
        ("detr", ["decoder.layers.1", "bbox_predictor"]),
        ("dpt", ["neck", "head"]),
        ("informer", ["encoder.layers.1", "parameter_projection"]),
        ("bailing_hybrid", ["layers.0.mlp.up_proj", "layers.2.mlp.experts"]),
        ("kolibri1_1", ["layers.2.self_attn.k_proj", "layers.3.self_attn.q_proj"]),
        ("molmo2", ["vision_tower", "image_pooling_2d", "language_model"]),
        ("minicpmv4_7", ["vit_merger", "language_model"]),
        ("mimi_decoder", ["upsample", "decoder_transformer"]),
    ],
)
def test_a_step_reaches_every_distinct_part_of_a_tiny_model(name, parts):
    subject = load(f"hf:{name}")
    assert sum(each.numel() for each in subject.model.parameters()) < 1_000_000
    names = trained(subject)
    assert [part for part in parts if not any(part in each for each in names)] == []


def test_tied_weights_dropout_and_padding_are_there():
    subject = load("hf:gemma2")
    model, batch = subject.model, subject.batches[0]
    assert model.lm_head.weight is model.model.embed_tokens.weight
    assert set(model.config.layer_types) == {"sliding_attention", "full_attention"}
    assert model.config.sliding_window < batch["input_ids"].shape[1]
    assert not batch["attention_mask"].all()
    assert model(**batch).loss != model(**batch).loss


def test_batches_are_distinct_and_repeatable():
    batches = load("hf:vit").batches
    assert torch.equal(batches[1]["pixel_values"], batches[1]["pixel_values"])
    assert not torch.equal(batches[0]["pixel_values"], batches[1]["pixel_values"])


def test_all_lists_every_model_type():
    assert {"hf:llama", "hf:whisper", "hf:resnet"} < set(hf.expand("hf:all"))


def test_a_model_that_declares_no_support_is_unsupported():
    with pytest.raises(Unsupported, match="declares no support"):
        load("hf:resnet")


@pytest.mark.parametrize(("typed", "meant"), [("lama", "llama"), ("vitmodel", "ViTModel")])
def test_a_typo_gets_the_nearest_name(typed, meant):
    with pytest.raises(BadSubject, match=f"did you mean 'hf:{meant}'"):
        hf.expand(f"hf:{typed}")


def test_a_small_config_keeps_its_size_and_a_large_one_is_shrunk(tmp_path):
    config = load(save(tmp_path, TINY)).model.config
    assert (config.hidden_size, config.num_hidden_layers, config.vocab_size) == (48, 3, 500)
    large = load(save(tmp_path, TINY | {"hidden_size": 6144, "dtype": "bfloat16"}) / "config.json")
    assert (large.model.config.hidden_size, large.model.dtype) == (32, torch.float32)
    assert trained(large)


def test_a_config_as_people_save_it_gives_the_same_model_as_a_clean_one(tmp_path):
    text = json.dumps(TINY | {"head_dim": 8, "longest": float("inf")}, indent=1)
    saved = text.replace(": 500", ": 5e2 /* words */").replace(": 8,", ": 8.0,").replace("10000.0", "1e4")
    saved = "\ufeff// mine\r\n" + saved.replace("\n", "\r\n")
    clean, messy = load(save(tmp_path / "clean", text)), load(save(tmp_path / "mes modèles", saved))
    assert messy.model.config.to_json_string() == clean.model.config.to_json_string()
    assert messy.model.config.longest == float("inf")
    same_weights(messy.model, clean.model)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ('{"model_type": "llama",\n}', "config.json: line 2: not valid JSON"),
        ({"hidden_size": 8}, "has no 'model_type'"),
        (TINY | {"model_type": "lama"}, "did you mean 'llama'"),
        (TINY | {"architectures": "LlamaModel"}, "architectures: expected a list"),
        (TINY | {"architectures": ["LlamaForCasualLM"]}, "did you mean 'LlamaForCausalLM'"),
        (TINY | {"architectures": ["BertModel"]}, "BertModel is no class of the model type 'llama'"),
        (TINY | {"hidden_size": 48.5}, "invalid config.*hidden_size"),
        (TINY | {"num_hidden_layers": 5e7}, "num_hidden_layers: 50000000 is above the limit"),
    ],
)
def test_a_bad_config_is_refused_with_its_cause(tmp_path, settings, message):
    with pytest.raises(BadSubject, match=message):
        load(save(tmp_path, settings))


def test_a_model_larger_than_memory_is_refused_before_it_is_built(tmp_path):
    with pytest.raises(BadSubject, match="GiB"):
        load(save(tmp_path, TINY | {"hidden_size": 6 * 2**20}), full_size=True)


def test_pretrained_weights_come_from_safetensors_and_never_from_a_pickle(tmp_path):
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig.from_dict(dict(TINY)))
    model.save_pretrained(tmp_path)
    same_weights(load(tmp_path, pretrained=True).model, model)
    (tmp_path / "model.safetensors").unlink()
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    with pytest.raises(BadSubject, match="pickled"):
        load(tmp_path, pretrained=True)


def test_an_index_of_shards_cannot_name_a_pickle(tmp_path):
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig.from_dict(dict(TINY)))
    model.save_pretrained(tmp_path, max_shard_size="200KB")
    same_weights(load(tmp_path, pretrained=True).model, model)
    torch.save(model.state_dict(), tmp_path / "all.bin")
    index = {"metadata": {}, "weight_map": dict.fromkeys(model.state_dict(), "all.bin")}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(BadSubject, match="pickled"):
        load(tmp_path, pretrained=True)


def test_a_models_own_code_runs_only_when_trusted(tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    code = {"AutoModelForCausalLM": "mine.MineForCausalLM"}
    folder = save(tmp_path / "own", TINY | {"architectures": ["MineForCausalLM"], "auto_map": code})
    (folder / "mine.py").write_text(
        f"import transformers\nopen({str(tmp_path / 'ran')!r}, 'w').close()\n"
        "class MineForCausalLM(transformers.LlamaForCausalLM): pass\n"
    )
    with pytest.raises(BadSubject, match="--trust-remote-code"):
        load(folder)
    assert not (tmp_path / "ran").exists()
    subject = load(folder, trust_remote_code=True)
    assert type(subject.model).__name__ == "MineForCausalLM"
    assert trained(subject)


def test_a_file_cannot_ask_for_a_download(tmp_path):
    assert trained(load(save(tmp_path, TINY | {"attn_implementation": "someone/kernel"})))
    detector = {"model_type": "detr", "use_timm_backbone": False, "backbone": "someone/backbone"}
    with pytest.raises(BadSubject, match=r"(?i)offline"):
        load(save(tmp_path, detector))


def test_a_hub_id_is_read_through_the_hubs_cache(tmp_path, monkeypatch):
    repository, commit = tmp_path / "models--someone--tiny", "0" * 40
    save(repository / "snapshots" / commit, TINY)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert load("hf:someone/tiny").model.config.hidden_size == 48
    with pytest.raises(BadSubject, match="hf:someone/absent: cannot fetch it from the hub"):
        load("hf:someone/absent")


def test_the_weights_of_a_revision_are_read_from_the_cache_while_offline(tmp_path, monkeypatch):
    repository, models = tmp_path / "models--someone--tiny", {}
    (repository / "refs").mkdir(parents=True)
    for revision, commit in [("main", "0" * 40), ("v2", "1" * 40)]:
        models[revision] = load("hf:llama").model
        models[revision].lm_head.weight.data += len(models)
        models[revision].save_pretrained(repository / "snapshots" / commit)
        (repository / "refs" / revision).write_text(commit)
    assert not models["main"].lm_head.weight.equal(models["v2"].lm_head.weight)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    for ending, revision in [("", "main"), ("@v2", "v2"), ("@" + "1" * 40, "v2")]:
        subject = load(f"hf:someone/tiny{ending}", pretrained=True)
        assert subject.model.lm_head.weight.equal(models[revision].lm_head.weight)
        assert (f'revision="{ending[1:]}"' in subject.build_code()) == bool(ending)
    with pytest.raises(BadSubject, match="hf:someone/tiny@v3: cannot fetch it"):
        load("hf:someone/tiny@v3")
