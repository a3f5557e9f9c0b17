"""DDP, FSDP and DeepSpeed. Two ranks share a lone GPU over Gloo, and one rank has it over NCCL."""

import json

import pytest
from harness import causes, not_passing, run
from test_ranks import BOTH, CONFIG, SUBJECTS, entry

WRAPPERS = "ddp,fsdp1,fsdp2,zero2,zero3,tp"
HEALTHY = {
    "two ranks": entry("hf:llama", parallel=WRAPPERS, precision="fp32,bf16", backward="outside"),
    "one rank": entry("hf:mistral", parallel=WRAPPERS, precision="bf16-true", ranks=1),
    "ZeRO's offload": {
        "subject": f"{SUBJECTS}:configured",
        "tuning": "full",
        "deepspeed-config": str(CONFIG),
    },
    "the variants": entry(
        "hf:qwen2", parallel="none", checkpoint="selective,offload,deepspeed,deepspeed-offload"
    ),
}


@pytest.fixture(scope="module")
def result(tmp_path_factory, on_device):
    folder = tmp_path_factory.mktemp("ranks")
    suite = [*HEALTHY.values(), entry("repeated_block", parallel="ddp", checkpoint=BOTH)]
    (folder / "suite.json").write_text(json.dumps(suite))
    return run(folder / "out", folder / "suite.json", *on_device, cwd=folder)


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_model_passes(result, name):
    assert not_passing(result.cases(HEALTHY[name]["subject"].rpartition("/")[2])) == []


def test_a_gradient_that_is_reduced_twice_is_found(result):
    assert causes(result.case(":repeated_block", checkpoint="reentrant")) == {"reduced-twice"}
    assert result.case(":repeated_block", checkpoint="non-reentrant")["status"] == "pass"
