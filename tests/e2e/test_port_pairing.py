"""Ports as people write them: other names, layouts and inputs, --convert, and the Python API."""

import json
import sys

import pytest
import torch
from harness import ROOT, gradparity
from test_port import port

from gradparity import assert_port, check_port

PORTS = ROOT / "tests" / "ports"


@pytest.fixture(scope="module")
def gpt():
    """Live models fork from this process, which has imported transformers once."""
    sys.path.insert(0, str(PORTS))
    return __import__("gpt")


@pytest.fixture(scope="module")
def libraries(gpt):
    return __import__("libraries")


def only_finding(result):
    (finding,) = result.cases[0]["findings"]
    return finding


def test_names_layouts_and_inputs_are_inferred_and_printed(gpt):
    result = assert_port(gpt.build, gpt.reference)
    printed = " ".join(result.summary.split())
    assert "stack.N.first_norm.weight = transformer.h.N.ln_1.weight" in printed
    assert "transposed: stack.N.expand.weight" in printed
    assert "y = labels (shifted to the next position, with -1 for an ignored label)" in printed
    assert "left out: attention_mask" in printed and "training mode" not in printed
    assert result.cases[0]["grads"]["compared"] == 28
    assert json.loads(result.report["models"][0]["config"])["n_embd"] == 32


def test_a_slight_fault_is_found_at_its_line_with_no_name_in_common(gpt):
    finding = only_finding(check_port(gpt.build(gelu="none"), gpt.reference()))
    assert (finding["kind"], finding["module"], finding["fact"]["operator"]) == (
        "wrong_loss",
        "stack.1",
        "gelu",
    )
    assert "functional.gelu(" in finding["source"]


def test_a_fault_of_training_mode_alone_is_found(gpt):
    finding = only_finding(check_port(gpt.build(damping=0.99), gpt.reference))
    assert "hidden * self.damping" in finding["source"]
    assert "It shows in training mode, and not in eval mode." in finding["evidence"]


def test_training_mode_is_left_out_where_dropout_cannot_be_turned_off(gpt):
    notes = assert_port(gpt.build(drops=True), gpt.reference).cases[0]["notes"]
    assert any("the port is random in it" in note for note in notes)


def test_a_fault_on_a_later_batch_is_found():
    class Clips(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x.clamp(max=50))

    batches = [(torch.randn(4, 8) * scale,) for scale in (1, 1, 100)]
    result = check_port(
        (Clips(8, 8), batches[0]), lambda: {"model": torch.nn.Linear(8, 8), "batches": batches}
    )
    assert "It first shows on batch 3." in only_finding(result)["evidence"]


def test_norms_that_start_alike_are_paired_by_what_they_do():
    class Branches(torch.nn.Module):
        def __init__(self, names):
            super().__init__()
            self.names, self.layer = names, torch.nn.Linear(8, 8)
            self.norms = torch.nn.ModuleDict({name: torch.nn.LayerNorm(8) for name in names})

        def forward(self, x):
            hidden = self.layer(x)
            parts = {name: self.norms[name](hidden) for name in sorted(self.names)}
            return parts[self.names[0]].sin() * parts[self.names[1]]

    notes = assert_port(Branches(["z", "y"]), Branches(["a", "b"]), torch.randn(4, 8)).cases[0]["notes"]
    assert "norms.z.weight = norms.a.weight" in notes[0]


def test_a_fault_in_the_forward_leaves_the_convention_of_the_labels_right(gpt):
    case = check_port(gpt.build(scale=3.0), gpt.reference).cases[0]
    assert any("shifted to the next position, with -1" in note for note in case["notes"])
    assert "scaled_dot_product_attention" in case["findings"][0]["source"]


def test_a_fault_that_new_weights_would_hide_is_found():
    class AddsFirst(torch.nn.LayerNorm):
        def forward(self, x):
            return torch.nn.functional.layer_norm(x, (8,)) * self.weight + self.bias * self.weight.detach()

    assert (
        only_finding(check_port(AddsFirst(8), torch.nn.LayerNorm(8), torch.randn(4, 8)))["kind"]
        == "wrong_loss"
    )


def test_a_loss_that_is_no_tensor_does_not_pass(gpt):
    class ReturnsAFloat(gpt.Gpt):
        def forward(self, x, y):
            logits, loss = super().forward(x, y)
            return logits, loss.item()

    assert check_port((ReturnsAFloat(), gpt.build()[1]), gpt.reference).cases[0]["status"] == "inconclusive"


def test_labels_that_the_ports_own_batch_lacks_are_given_to_it(gpt):
    class DoublesItsLoss(gpt.Gpt):
        def forward(self, x, y=None):
            logits, loss = super().forward(x, x if y is None else y)
            return logits if y is None else (logits, 2 * loss)

    result = check_port((DoublesItsLoss(), {"x": gpt.build()[1][0]}), gpt.reference)
    assert only_finding(result)["kind"] == "wrong_loss"


def test_every_obstacle_is_listed_as_bad_input(tmp_path):
    (tmp_path / "mine.py").write_text(
        f"import sys; sys.path.append({str(PORTS)!r})\nimport gpt\n"
        "class Needs(gpt.Gpt):\n    def forward(self, x, y, gain): ...\n"
        "def build():\n    return Needs(split=True), (*gpt.split()[1], gpt.torch.ones(3))\n"
    )
    done = gradparity("port", "mine.py", "--against", f"{PORTS}/gpt.py:reference", cwd=tmp_path)
    assert done.returncode == 2 and not (tmp_path / "gradparity-report" / "report.json").exists()
    for words in [
        "stack.N.inward.0.weight",
        "transformer.h.N.attn.c_attn.weight",
        "the input 'gain'",
        "--convert",
    ]:
        assert words in done.stderr


def test_a_conversion_may_split_transpose_and_rescale(tmp_path):
    file = PORTS / "gpt.py"
    flags = ["--convert", f"{file}:convert", "--no-matrix"]
    status, case, _ = port(tmp_path, f"{file}:split", f"{file}:reference", *flags)
    assert (status, case["grads"]["compared"]) == (0, 28)
    assert "--convert" in case["reproduce"]


def test_what_a_conversion_forgets_is_named(gpt):
    def makes_up_a_bias(state):
        return gpt.convert(state) | {"last_norm.bias": torch.zeros(gpt.WIDTH)}

    case = check_port(gpt.split, gpt.reference, convert=makes_up_a_bias).cases[0]
    assert "--convert never read the reference's transformer.ln_f.bias" in case["notes"]
    assert "missing_grad" in [finding["kind"] for finding in case["findings"]]
    with pytest.raises(ValueError, match=r"(?s)gives nothing for the port's places.*never read .*wpe"):
        check_port(gpt.split, gpt.reference, convert=lambda state: dict(list(gpt.convert(state).items())[1:]))
    with pytest.raises(ValueError, match=r"--convert fails: KeyError.*test_port_pairing.py"):
        check_port(gpt.split, gpt.reference, convert=lambda state: state["absent"])


def test_a_conversion_does_not_hide_untied_embeddings(gpt):
    model, inputs = gpt.split()
    model.head.weight = torch.nn.Parameter(model.head.weight.clone())
    finding = only_finding(check_port((model, inputs), gpt.reference, convert=gpt.convert))
    assert "one tensor in the reference, and two in the port" in finding["message"]


def test_timms_vit_is_transformers_apart_from_the_epsilon_of_its_norms(libraries):
    assert_port(libraries.timm_vit, libraries.transformers_vit, convert=libraries.vit_to_timm)
    result = check_port(
        libraries.timm_vit, libraries.transformers_vit_with_its_own_epsilon, convert=libraries.vit_to_timm
    )
    assert only_finding(result)["module"] == "blocks.0.norm1"


def test_torchvisions_resnet_is_transformers_with_no_flags_and_its_statistics_count(libraries):
    assert_port(libraries.torchvision_resnet, libraries.transformers_resnet)
    finding = only_finding(
        check_port(libraries.torchvision_resnet_with_another_momentum, libraries.transformers_resnet)
    )
    assert finding["module"] == "layer2.0.bn1" and "running statistics" in finding["evidence"][0]


def test_a_model_without_a_batch_is_bad_usage():
    with pytest.raises(ValueError, match="Linear needs a batch"):
        check_port(torch.nn.Linear(2, 2), "hf:gpt2")


def test_list_prints_the_shrunk_config():
    assert json.loads(gradparity("list", "hf:gpt2", "--config").stdout)["n_layer"] == 2
    done = gradparity("list", ROOT / "examples" / "model.py", "--config")
    assert done.returncode == 2 and "has no config" in done.stderr
