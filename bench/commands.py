"""Times whole commands beside their baselines. Name some of the parts to run only those."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
import transformers
from timing import GRADPARITY, ROOT, peak_bytes, seconds

from gradparity import check
from gradparity.subjects import hf

MODELS = (
    "llama mistral qwen2 gemma2 phi3 gpt2 gpt_neox falcon bloom opt olmo2 starcoder2 "
    "bert roberta electra t5 bart marian vit swin"
)
TWELVE_CASES = ["--precision", "fp32,bf16", "--parallel", "none"]
ONE_MODE = ["--precision", "fp32", "--parallel", "none", "--tuning", "full"]
IMPORTS = "import torch._dynamo, peft, transformers.modeling_utils, os; os._exit(0)"
WATCHED = """
import torch
from transformers import LlamaForCausalLM

def build():
    cls, config, batches = torch.load({stored!r}, weights_only=False)
    return {{"model": cls(config), "batches": batches}}
"""
PLAIN_STEP = """
import torch, transformers
model = transformers.AutoModelForCausalLM.from_pretrained("openai-community/gpt2").train()
ids = torch.randint(50000, (2, 16))
model(ids, labels=ids).loss.backward()
import time; time.sleep(0.5)
"""


def pytest_seconds(folder: Path, names: str, *flags: str) -> float:
    for name in names.split():
        subject = hf.load(f"hf:{name}", full_size=False, pretrained=False, trust_remote_code=False)
        torch.save((type(subject.model), subject.model.config, subject.batches[:2]), folder / f"{name}.pt")
    command = [sys.executable, "-m", "pytest", "-q", "--tb=no", *flags, ROOT / "bench" / "baseline.py"]
    return seconds(*command, BENCH_MODELS=str(folder), BENCH_NAMES=names)


def suite(folder: Path) -> None:
    baseline = pytest_seconds(folder, MODELS, "-n", "2")
    steps = sum(map(float, (folder / "steps.txt").read_text().split()))
    imports = seconds(sys.executable, "-c", IMPORTS)
    subjects = [f"hf:{name}" for name in MODELS.split()]
    own = seconds(GRADPARITY, "run", *subjects, *TWELVE_CASES, "--jobs", 2, "--out", folder / "out")
    floor = imports + steps / 2
    print(f"20 models x 12 cases: {own:.1f} s")
    print(f"  pytest -n 2: {baseline:.1f} s, {baseline / own:.2f} times as long")
    print(f"  floor: {floor:.1f} s, of which it is {own / floor:.2f} times")
    print(f"  (imports {imports:.1f} s, and {steps:.1f} s of steps on two cores)")


def bare_steps(folder: Path, name: str) -> float:
    """The CPU time of the steps of one model's 12 cases, as the pytest file runs them."""
    pytest_seconds(folder, name)
    steps = folder / "steps.txt"
    total = sum(map(float, steps.read_text().split()))
    steps.unlink()
    return total


def case_seconds(folder: Path) -> float:
    return sum(
        case["seconds"] for case in json.loads((folder / "report.json").read_text())["models"][0]["cases"]
    )


def own_file(folder: Path) -> None:
    # 20 cases in one process, and 20 in two.
    steps = bare_steps(folder, "llama") * 60 / 12
    file = folder / "model.py"
    file.write_text(WATCHED.format(stored=str(folder / "llama.pt")))
    floor = seconds(sys.executable, "-c", IMPORTS, repeats=2) + steps / 2
    own = seconds(GRADPARITY, "run", file, "--out", folder, repeats=2)
    print(
        f"a user's file in 40 cases: {own:.1f} s; floor {floor:.1f} s, of which it is {own / floor:.2f} times"
    )
    flags = ["--precision", "fp32", "--parallel", "none", "--out", folder]
    both = seconds(GRADPARITY, "run", file, *flags, repeats=2)
    full = seconds(GRADPARITY, "run", file, *flags, "--tuning", "full", repeats=2)
    print(f"  4 cases with LoRA: {both:.1f} s; the 2 without it {full:.1f} s: {both / full:.2f} times")
    seconds(GRADPARITY, "run", file, *ONE_MODE, "--parallel", "zero3", "--jobs", 1, "--out", folder)
    print(f"  2 cases under ZeRO-3: {case_seconds(folder):.1f} s after the imports")


def rounding(folder: Path) -> None:
    ratios = {}
    for name in ("t5", "llama", "mistral"):
        steps = bare_steps(folder, name)
        seconds(GRADPARITY, "run", f"hf:{name}", *TWELVE_CASES, "--jobs", 1, "--out", folder)
        ratios[name] = case_seconds(folder) / steps
        print(f"hf:{name}, 12 cases: {case_seconds(folder):.2f} s, {ratios[name]:.2f} times their bare steps")
    for name in ("llama", "mistral"):
        print(f"  for each step, T5 takes {ratios['t5'] / ratios[name]:.2f} times as long as {name}")


def watch(folder: Path) -> None:
    baseline = pytest_seconds(folder, "llama")
    file = folder / "model.py"
    file.write_text(WATCHED.format(stored=str(folder / "llama.pt")))
    command = [GRADPARITY, "run", file, *TWELVE_CASES, "--watch", "--out", folder / "out"]
    times = []
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        assert process.stdout
        start = time.perf_counter()
        for line in process.stdout:
            if line.startswith("Watching"):
                times.append(time.perf_counter() - start)
                if len(times) == 6:
                    process.kill()
                start = time.perf_counter()
                file.write_text(file.read_text() + "\n")
    own = sorted(times[1:])[2]
    print(f"save to verdict: {own:.2f} s; pytest {baseline:.1f} s, {baseline / own:.1f} times as long")


def since(folder: Path) -> None:
    # A copy made of links, in which one file can be edited.
    library = folder / "site-packages" / "transformers"
    shutil.copytree(Path(transformers.__file__).parent, library, copy_function=os.symlink)
    out = os.environ.get("BENCH_REPORT", folder / "out")
    command = [GRADPARITY, "run", "hf:all", "--parallel", "none", "--out", out]
    options = {"statuses": (0, 1, 3), "PYTHONPATH": str(library.parent)}
    whole = seconds(*command, **options)
    file = library / "models" / "mistral" / "modeling_mistral.py"
    text = file.read_text()
    file.unlink()
    file.write_text(text + "\n")
    again = seconds(*command, "--since", out, **options)
    models = json.loads(Path(out, "report.json").read_text())["models"]
    ran = [model["subject"] for model in models if not model["cases"][0]["taken_over"]]
    print(f"hf:all: {whole:.0f} s; --since after an edit to Mistral {again:.1f} s")
    print(f"  {whole / again:.0f} times faster; {len(ran)} of {len(models)} ran again: {' '.join(ran)}")


def one_model(folder: Path) -> None:
    for name in ("llama", "t5"):
        command = [GRADPARITY, "run", f"hf:{name}", "--parallel", "none", "--jobs", 1, "--out", folder]
        peak, _ = peak_bytes(*command)
        total = case_seconds(folder)
        print(f"hf:{name}, 20 cases on one core: {total:.2f} s after the imports, {peak / 1e6:.0f} MB in all")
    subject = hf.load("hf:llama", full_size=False, pretrained=False, trust_remote_code=False)
    start = time.perf_counter()
    check(subject.model, subject.batches[0], precision=["fp32", "bf16"], parallel="none")
    print(f"gradparity.check on a live Llama, 12 cases: {time.perf_counter() - start:.2f} s")


def diagnosis(folder: Path) -> None:
    subjects = ["hf:vit", "hf:pvt_v2", "hf:mobilevit", *sorted((ROOT / "tests" / "subjects").glob("*.py"))]
    seconds(GRADPARITY, "run", *subjects, "--precision", "fp32", "--parallel", "none", "--out", folder)
    slowest = {
        model["subject"]: max(case["seconds"] for case in model["cases"] if case["status"] == "fail")
        for model in json.loads((folder / "report.json").read_text())["models"]
        if model["status"] == "fail"
    }
    for subject in subjects[:3]:
        print(f"slowest failing case of {subject}, with its diagnosis: {slowest.pop(subject):.2f} s")
    print(f"the same among the test subjects: {max(slowest.values()):.2f} s")
    deep = ROOT / "tests" / "subjects" / "field" / "deep_diagnosis.py"
    for layers, function in ((12, "build_12"), (120, "build")):
        flags = [*ONE_MODE, "--checkpoint", "reentrant", "--out", folder]
        peak, _ = peak_bytes(GRADPARITY, "run", f"{deep}:{function}", *flags)
        (case,) = json.loads((folder / "report.json").read_text())["models"][0]["cases"]
        print(f"a batch norm in each of {layers} layers: {case['seconds']:.2f} s, {peak / 1e9:.2f} GB in all")


def compiled(folder: Path) -> None:
    def after_imports(*flags: str) -> float:
        mode = [*ONE_MODE, "--checkpoint", "non-reentrant", *flags]
        seconds(
            GRADPARITY,
            "run",
            "hf:llama",
            *mode,
            "--out",
            folder,
            TORCHINDUCTOR_CACHE_DIR=str(folder / "cache"),
        )
        return case_seconds(folder)

    eager, first, second = (
        after_imports(),
        after_imports("--compile", "blocks"),
        after_imports("--compile", "blocks"),
    )
    print(f"one case of hf:llama: {eager:.2f} s eagerly; by blocks with inductor {first:.1f} s at first")
    print(f"  and {second:.1f} s with torch's cache, {second / eager:.0f} times as long")
    pytest_seconds(folder, "llama")
    command = [sys.executable, ROOT / "bench" / "compiled_steps.py", folder / "llama.pt"]
    env = {**os.environ, "TORCHINDUCTOR_CACHE_DIR": str(folder / "cache")}
    _, plain = (float(subprocess.check_output(command, env=env, stderr=subprocess.DEVNULL)) for _ in range(2))
    print(f"  both sides in plain PyTorch with that cache: {plain:.1f} s, {plain / eager:.0f} times as long")


def stored(folder: Path) -> None:
    seconds(GRADPARITY, "run", "hf:llama", "hf:t5", "hf:vit", "hf:bert", "--out", folder / "few")
    report = json.loads((folder / "few" / "report.json").read_text())
    report["models"] = [{**model, "subject": f"hf:{n}"} for n, model in enumerate(report["models"] * 125)]
    (folder / "many").mkdir()
    (folder / "many" / "report.json").write_text(json.dumps(report))
    shutil.copytree(folder / "many", folder / "again")
    for words in (["--help"], ["explain", "frozen-inputs"]):
        print(f"{words[0]}: {1000 * seconds(GRADPARITY, *words, repeats=5):.0f} ms")
    for words in (
        ["report", folder / "many", "--format", "html"],
        ["diff", folder / "many", folder / "again"],
        ["merge", folder / "many", "--out", folder / "merged"],
    ):
        print(f"{words[0]} on 500 models x 40 cases: {seconds(GRADPARITY, *words, repeats=2):.2f} s")


def memory(folder: Path) -> None:
    baseline, _ = peak_bytes(sys.executable, "-c", PLAIN_STEP)
    flags = ["--size", "full", "--pretrained", *ONE_MODE, "--out", folder]
    own, took = peak_bytes(GRADPARITY, "run", "hf:openai-community/gpt2", *flags)
    print(f"GPT-2 at full size, both variants: {own / 1e9:.2f} GB in {took:.0f} s")
    print(f"  a plain step takes {baseline / 1e9:.2f} GB: {own / baseline:.2f} times that")


def port(folder: Path) -> None:
    from huggingface_hub import snapshot_download

    plain = seconds(sys.executable, "-c", PLAIN_STEP)
    baseline, _ = peak_bytes(sys.executable, "-c", PLAIN_STEP)
    weights = snapshot_download("openai-community/gpt2", allow_patterns=["config.json", "model.safetensors"])
    flags = ["--no-matrix", "--out", folder]
    own, took = peak_bytes(
        GRADPARITY, "port", f"native:{weights}", "--against", weights, "--pretrained", *flags
    )
    print(f"the zoo's GPT-2 against transformers' at full size: {own / 1e9:.2f} GB in {took:.0f} s")
    print(f"  a plain step takes {baseline / 1e9:.2f} GB in {plain:.0f} s: {own / baseline:.2f} times that")
    small = ROOT / "tests" / "ports" / "gpt.py"
    took = seconds(
        GRADPARITY, "port", small, "--against", f"{small}:reference", *flags, statuses=(0,), repeats=2
    )
    imports = seconds(
        sys.executable, "-c", "from transformers import GPT2LMHeadModel; import os; os._exit(0)", repeats=2
    )
    print(f"a small rewritten GPT-2: {took:.1f} s, of which the imports take {imports:.1f} s")


def native(folder: Path) -> None:
    # Alternate the commands, so that other load on the machine slows both equally.
    rounds = [
        [
            seconds(GRADPARITY, "run", subject, "--out", folder, statuses=(0,))
            for subject in ("native:llama", "hf:llama")
        ]
        for _ in range(3)
    ]
    own, python = map(min, zip(*rounds))
    print(f"native:llama, 40 cases: {own:.1f} s; hf:llama {python:.1f} s: {own / python:.2f} of the time")


def command(folder: Path) -> None:
    for width in (64, 768):
        script = [sys.executable, ROOT / "bench" / "train.py", width]
        line = " ".join(map(str, script))
        in_turn = seconds("sh", "-c", f"{line} 3 on && {line} 3 off", statuses=(0,), repeats=2)
        together = seconds("sh", "-c", f"{line} 3 on & {line} 3 off; wait", repeats=2, OMP_NUM_THREADS="1")
        own = seconds(
            GRADPARITY, "exec", "--out", folder, "--", *script, 1000, "on", statuses=(0,), repeats=2
        )
        print(f"exec on a Llama of width {width}: {own:.1f} s")
        print(f"  by hand, one run after the other: {in_turn:.1f} s, of which it is {own / in_turn:.2f}")
        print(f"  by hand, side by side: {together:.1f} s, of which it is {own / together:.2f}")


if __name__ == "__main__":
    parts = {
        part.__name__: part
        for part in (
            suite,
            own_file,
            rounding,
            watch,
            since,
            one_model,
            diagnosis,
            compiled,
            stored,
            memory,
            port,
            native,
            command,
        )
    }
    for wanted in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[wanted](Path(scratch))
