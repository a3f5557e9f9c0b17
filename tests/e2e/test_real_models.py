"""Real transformers, timm and diffusers models, against what plain PyTorch says of them."""

import functools
import json
import re

import pytest
import scripts
from harness import FP32, ROOT, causes, kinds, not_passing, run

HEALTHY = ["hf:llama", "hf:t5", "hf:opt", "hf:bart", "hf:bert"]
VIT = "hf:ViTForImageClassification"
EXAMPLES = ["model.py", "timm_model.py", "diffusers_model.py"]


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    folder = tmp_path_factory.mktemp("real")
    quick = {"precision": "fp32", "parallel": "none"}
    entries = [
        *HEALTHY,
        {"subject": VIT, **quick},
        *({"subject": name, **quick, "tuning": "full"} for name in ("hf:pvt_v2", "hf:mobilevit")),
        *(
            {"subject": f"hf:{name}", **quick, "tuning": "lora"}
            for name in ("falcon", "swiftformer", "wavlm")
        ),
        *({"subject": str(ROOT / "examples" / name), **quick} for name in EXAMPLES),
    ]
    (folder / "suite.json").write_text(json.dumps({"schema": 1, "subjects": entries}))
    return run(folder / "out", folder / "suite.json")


@pytest.fixture(scope="module")
def shown_by_script(result):
    output = functools.cache(lambda script: scripts.run_all([(result.folder / script, ["--all"])])[0][1])
    return lambda finding: output(finding["script"])


def test_plain_pytorch_confirms_each_failure_and_each_verified_remedy(result):
    problems, count = scripts.unconfirmed(result.folder)
    assert (problems, count >= 12) == ([], True)


@pytest.mark.parametrize("subject", HEALTHY)
def test_a_healthy_architecture_passes_every_default_case(result, subject):
    assert len(result.cases(subject)) == 40
    assert not_passing(result.cases(subject)) == []


@pytest.mark.parametrize(
    ("subject", "tuning", "cause"), [(VIT, "lora", "frozen-inputs"), ("hf:pvt_v2", "full", "hidden-tensor")]
)
def test_the_missing_gradients_are_those_that_plain_pytorch_misses(
    result, shown_by_script, subject, tuning, cause
):
    case = result.case(subject, checkpoint="reentrant", tuning=tuning)
    (finding,) = case["findings"]
    missing = set(re.findall(r"gradient of (\S+) is missing", shown_by_script(finding)))
    assert (case["grads"]["missing"], set(finding["tensors"])) == (len(missing), missing)
    assert (finding["cause"], finding["remedy"]["verified"]) == (cause, True)
    assert not_passing(result.cases(subject, checkpoint="non-reentrant")) == []


def test_mobilevit_drifts_in_the_batch_norms_that_plain_pytorch_shows(result, shown_by_script):
    for case in result.cases("hf:mobilevit"):
        (finding,) = case["findings"]
        assert (kinds(case), causes(case)) == ({"state_drift"}, {"state-mutated"})
        assert set(finding["tensors"]) == set(re.findall(r"state of (\S+)", shown_by_script(finding)))
        assert finding["module"].endswith(".normalization")
        assert "self.normalization(" in finding["source"]


def test_a_model_whose_linear_layers_are_a_subclass_gets_adapters(result):
    assert not_passing(result.cases("hf:falcon")) == []


def test_frozen_inputs_are_named_where_mending_them_unveils_a_drift(result):
    first, second = result.case("hf:swiftformer", checkpoint="reentrant")["findings"]
    assert (first["cause"], first["remedy"]["verified"]) == ("frozen-inputs", True)
    assert (second["cause"], second["remedy"]["verified"]) == ("state-mutated", True)
    assert first["line"] != second["line"] and second["message"].startswith("with the other fault removed")


def test_a_backward_that_never_ends_is_stopped_and_explained(result, shown_by_script):
    case = result.case("hf:wavlm", checkpoint="reentrant")
    (finding,) = case["findings"]
    assert "without end" in finding["message"] and "`position_bias`" in finding["evidence"][0]
    assert (finding["cause"], finding["remedy"]["verified"]) == ("hidden-tensor", True)
    assert "the backward calls itself without end" in shown_by_script(finding)


def test_the_example_passes(result):
    assert not_passing(result.cases("/model.py")) == []


@pytest.mark.parametrize("name", EXAMPLES[1:])
def test_timm_and_diffusers_run_through_their_own_switches(result, name):
    assert not_passing(result.cases(name, tuning="full")) == []
    assert not_passing(result.cases(name, checkpoint="non-reentrant")) == []
    assert not [note for case in result.cases(name) for note in case["notes"] if "wrapped" in note]


def test_timm_loses_its_adapters_behind_a_frozen_stem(result):
    assert causes(result.case("timm_model.py", checkpoint="reentrant", tuning="lora")) == {"frozen-inputs"}


def test_real_weights_at_full_size_pass_with_equal_bits(tmp_path):
    flags = ["--size", "full", "--pretrained", *FP32, "--checkpoint", "non-reentrant"]
    case = run(tmp_path, "hf:distilbert/distilgpt2", *flags).case()
    assert (case["status"], case["cleared"], case["grads"]["compared"]) == ("pass", "equal bits", 76)
