"""BMTrain's blocks, where it is installed."""

from importlib.util import find_spec

import pytest
from harness import FP32, SUBJECTS, not_passing, run

pytestmark = pytest.mark.skipif(find_spec("bmtrain") is None, reason="BMTrain is not installed")


@pytest.fixture(scope="module")
def result(tmp_path_factory, gpu, on_device):
    subjects = [
        "hf:llama",
        f"{SUBJECTS / 'more' / 'on_gpu.py'}:spare_layer",
        SUBJECTS / "python_random_in_block.py",
    ]
    return run(tmp_path_factory.mktemp("bmtrain"), *subjects, *FP32, "--checkpoint", "bmtrain", *on_device)


@pytest.mark.parametrize("subject", ["hf:llama", ":spare_layer"])
def test_a_key_value_cache_and_an_unused_layer_raise_no_alarm(result, subject):
    assert not_passing(result.cases(subject)) == []


def test_a_fault_is_found(result):
    assert result.case("python_random_in_block.py")["status"] == "fail"
