"""Faults far below the rounding of a healthy model are found, and that rounding raises no alarm."""

import pytest
from harness import ONE_PROCESS, SUBJECTS, kinds, not_passing, run

FILE = SUBJECTS / "more" / "planted.py"
HEALTHY = ["healthy", "healthy_and_tiny", "healthy_with_a_faint_layer"]
IN_ONE_TENSOR = {
    "in_the_tied_weight": "model.shared.weight",
    "in_one_element": "model.encoder.layers.1.fc1.weight",
    "in_tiny_gradients": "model.encoder.layers.0.fc1.weight",
    "in_a_faint_layer": "model.decoder.layers.0.fc1.weight",
}


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    subjects = [f"{FILE}:{name}" for name in [*HEALTHY, *IN_ONE_TENSOR, "in_the_encoder_output"]]
    flags = [*ONE_PROCESS, "--precision", "fp32,bf16", "--backward", "outside"]
    return run(tmp_path_factory.mktemp("planted"), *subjects, *flags)


@pytest.mark.parametrize("name", HEALTHY)
def test_rounding_is_cleared_by_experiment(result, name):
    assert not_passing(result.cases(f":{name}")) == []
    for case in result.cases(f":{name}", checkpoint="reentrant"):
        assert "vanishes in float64" in case["cleared"]


@pytest.mark.parametrize(("name", "tensor"), IN_ONE_TENSOR.items())
def test_a_fault_of_one_in_ten_thousand_is_found_in_that_tensor_alone(result, name, tensor):
    for case in result.cases(f":{name}"):
        assert kinds(case) == {"wrong_grad"}, case["reproduce"]
        assert case["grads"]["wrong"] == 1
        assert case["findings"][0]["tensors"] == [tensor]


def test_such_a_fault_in_the_encoder_output_spares_the_decoder(result):
    for case in result.cases(":in_the_encoder_output"):
        (finding,) = case["findings"]
        assert finding["kind"] == "wrong_grad"
        assert "model.encoder.layers.0.fc1.weight" in finding["tensors"]
        assert not [name for name in finding["tensors"] if ".decoder." in name]
