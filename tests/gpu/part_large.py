"""A 7B Llama with every weight trained. It needs 80 GB on the GPU, and 30 GB in the temporary folder."""

import time
from pathlib import Path

from harness import FP32, not_passing, run


def test_both_variants_pass(tmp_path, device):
    start = time.monotonic()
    done = run(tmp_path, Path(__file__).with_name("llama_7b.py"), *FP32, "--device", device)
    print(done.stdout, [case["seconds"] for case in done.cases()], f"{time.monotonic() - start:.0f} s in all")
    assert len(done.cases()) == 2 and not_passing(done.cases()) == []
