"""A quarter of transformers' architectures. None may fail unless it fails on a CPU as well."""

import json
import re
import subprocess
from collections import Counter

from harness import EXECUTABLE, ROOT, environment, not_passing


def test_no_model_fails_that_the_published_sweep_passes(tmp_path, device, on_device):
    flags = ["--parallel", "none", "--tuning", "full", "--precision", "fp32,bf16", "--backward", "outside"]
    flags += ["--shard", "1/4" if device == "cuda" else "1/64", "--out", tmp_path, *on_device]
    # It prints each case as it ends.
    subprocess.run(
        [EXECUTABLE, "run", "hf:all", *map(str, flags)], env=environment(), stdout=subprocess.DEVNULL
    )
    models = json.loads((tmp_path / "report.json").read_text())["models"]
    print(
        len(models), "models:", dict(Counter(case["status"] for model in models for case in model["cases"]))
    )
    passing = re.findall(
        r"hf:[\w-]+", (ROOT / "docs" / "compatibility.md").read_text().rpartition("\n## ")[2]
    )
    others = [case for model in models if model["subject"] in passing for case in model["cases"]]
    assert any(case["status"] == "pass" for case in others)
    assert not_passing([case for case in others if case["status"] != "unsupported"]) == []
