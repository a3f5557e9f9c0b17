"""`gradparity port`: the zoo against transformers, and mistakes planted in a port."""

import json

import pytest
from harness import FP32, ROOT, gradparity

PORTS = ROOT / "tests" / "ports"
NAMES = ["--rename", "blocks=layers", "--rename", r"^(layers|norm|embed)\w*=model.$&"]


def port(folder, subject, reference, *arguments):
    """The exit status, the comparison's case, and the models after it."""
    done = gradparity("port", subject, "--against", reference, *arguments, "--out", folder / "out")
    assert done.returncode != 2, done.stderr
    first, *rest = json.loads((folder / "out" / "report.json").read_text())["models"]
    return done.returncode, first["cases"][0], rest


def native_llama(folder, **changes):
    file = folder / "changed.json"
    file.write_text(json.dumps(json.loads((PORTS / "config.json").read_text()) | changes))
    return f"native:{file}"


@pytest.mark.parametrize("name", ["bart", "gpt2", "llama", "opt", "t5", "vit"])
def test_the_zoo_matches_transformers_and_then_runs_the_matrix(tmp_path, name):
    status, case, (matrix,) = port(tmp_path, f"native:{name}", f"hf:{name}", *FP32)
    assert (status, case["findings"], case["reason"]) == (0, [], None)
    assert case["grads"]["compared"] > 20 and case["grads"]["unused"] == 0
    assert case["cleared"].startswith("shrinks in float64" if name == "llama" else "vanishes in float64")
    assert matrix["subject"] == f"native:{name}" and len(matrix["cases"]) == 2


@pytest.mark.parametrize("name", ["openai-community/gpt2", "google-t5/t5-small"])
def test_the_zoo_loads_real_weights_and_matches_transformers_on_them(tmp_path, name):
    from huggingface_hub import snapshot_download

    folder = snapshot_download(name, allow_patterns=["config.json", "model.safetensors"])
    status, case, _ = port(tmp_path, f"native:{folder}", folder, "--pretrained", "--no-matrix")
    assert status == 0 and case["cleared"].startswith("vanishes in float64")
    assert "the port had loaded the same weights by itself" in case["notes"]


def test_a_rewritten_model_with_other_names_matches_transformers(tmp_path):
    status, case, rest = port(tmp_path, PORTS / "llama.py", PORTS, *NAMES, "--no-matrix")
    assert (status, case["grads"]["compared"], rest) == (0, 20, [])


# The reference is the zoo's Llama, which starts in a tenth of the time that transformers' takes.
@pytest.mark.parametrize(
    ("mistake", "kinds", "module"),
    [
        ("large_epsilon", ["wrong_loss"], "blocks.1.post_attention_layernorm"),
        ("tanh_gelu", ["wrong_loss"], "blocks.1.mlp.act_fn"),
        ("interleaved_rotary", ["wrong_loss"], "blocks.1.self_attn"),
        ("untied_embeddings", ["wrong_grad"], "lm_head"),
        ("detached_scale", ["wrong_grad"], "blocks.1.input_layernorm"),
        ("detached_keys", ["missing_grad", "wrong_grad"], "blocks.0.self_attn"),
    ],
)
def test_a_planted_mistake_is_caught_and_placed(tmp_path, mistake, kinds, module):
    status, case, _ = port(tmp_path, f"{PORTS}/llama.py:{mistake}", f"native:{PORTS}", *NAMES, "--no-matrix")
    assert status == 1
    assert [(one["kind"], one["module"]) for one in case["findings"]] == [(kind, module) for kind in kinds]


@pytest.mark.parametrize(
    ("changes", "module", "message"),
    [
        ({"rms_norm_eps": 1e-5}, "model.layers.0.input_layernorm", "the forward differs"),
        ({"hidden_act": "gelu_new"}, "model.layers.0.mlp.act_fn", "the forward differs"),
        ({"rope_theta": 10001}, "model.rotary_emb", "the forward differs"),
        ({"tie_word_embeddings": False}, "lm_head", "one tensor in the reference, and two in the port"),
        ({"mlp_bias": True}, "model.layers.0.mlp.gate_proj", "only the port has 6 parameters"),
        ({"num_hidden_layers": 1}, "model.layers.1.self_attn.q_proj", "only the reference has 9"),
    ],
)
def test_a_mistake_in_a_cpp_port_is_caught_and_placed(tmp_path, changes, module, message):
    status, case, _ = port(tmp_path, native_llama(tmp_path, **changes), f"native:{PORTS}", "--no-matrix")
    finding = case["findings"][0]
    assert (status, finding["cause"], finding["module"]) == (1, "port-differs", module)
    assert message in finding["message"]


def test_other_sizes_are_bad_input(tmp_path):
    done = gradparity(
        "port", native_llama(tmp_path, vocab_size=100), "--against", f"native:{PORTS}", cwd=tmp_path
    )
    assert done.returncode == 2 and "the port has [100, 32], the reference [128, 32]" in done.stderr


def test_the_same_code_gives_equal_bits_and_its_command_runs_it_again(tmp_path):
    status, case, _ = port(tmp_path, native_llama(tmp_path), f"native:{PORTS}", "--seed", "3", *FP32)
    assert (status, case["cleared"]) == (0, "equal bits")
    again = gradparity(*case["reproduce"].split()[1:], "--out", tmp_path / "again")
    assert again.returncode == 0 and "20 gradients compared: equal bits" in again.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["native:llama"], "needs --against"),
        (["native:all", "--against", "native:llama"], "stands for 6 subjects"),
        (["native:llama", "--against", "native:llama", "--rename", "layers"], "needs FROM=TO"),
        (["native:llama", "--against", "native:llama", "--rename", "blocks=layers"], "changes none of"),
    ],
)
def test_bad_usage_is_one_line_and_status_2(tmp_path, arguments, message):
    done = gradparity("port", *arguments, cwd=tmp_path)
    assert done.returncode == 2 and message in done.stderr and done.stderr.count("\n") == 1
