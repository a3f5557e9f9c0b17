"""What `gradparity exec` does with any command: its ways to start, its files, and its messages."""

import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest
from commands import assert_passes, contents, execute, project, runs_of
from harness import EXECUTABLE, ROOT, alive, causes, environment, gradparity, run, wait_until

SAVES_AND_RESUMES = """
import safetensors.torch, shutil
if os.path.exists("out/last.pt"):
    sys.exit("it resumed from an earlier run")
assert open("out/log.txt").read() == "my own run\\n"
assert os.environ["WANDB_MODE"] == "offline"
open("out/config.json", "w").write("{}")
shutil.rmtree("out/checkpoint-9")

def save(step):
    print(step, file=open("out/log.txt", "a"), flush=True)
    torch.save(model.state_dict(), "out/last.tmp")
    os.replace("out/last.tmp", "out/last.pt")
    torch.save(model.state_dict(), "out/best.pt")
    os.makedirs(f"out/checkpoint-{step}")
    for path in ("out/model.safetensors", f"out/checkpoint-{step}/model.safetensors"):
        safetensors.torch.save_file(model.state_dict(), path)
"""


def with_results(folder):
    (folder / "out" / "checkpoint-9").mkdir(parents=True)
    for name in ("log.txt", "config.json", "best.pt", "model.safetensors", "checkpoint-9/model.pt"):
        (folder / "out" / name).write_text("my own run\n")
    (folder / "out" / "checkpoint-9" / "link").symlink_to("model.pt")
    return contents(folder)


def test_no_run_sees_the_files_of_another_and_the_users_are_put_back(tmp_path):
    folder = project(tmp_path, SAVES_AND_RESUMES + "train(after_step=save)")
    before = with_results(folder)
    assert_passes(execute(folder, "python", "train.py"))
    assert contents(folder) == before


def test_a_shell_script_runs_its_earlier_steps_and_never_its_later_ones(tmp_path):
    folder = project(tmp_path, 'data = torch.load("out/data.pt")\ntrain(batch=lambda: data * torch.rand(()))')
    (folder / "prepare.py").write_text('import torch\ntorch.save(torch.randn(256, 32), "out/data.pt")')
    (folder / "run.sh").write_text(
        "set -e\nexport PYTHONPATH=. LD_PRELOAD=libm.so.6\nrm -rf out\nmkdir out\npython prepare.py\n"
        "python train.py 2>&1 | tee out/log.txt\nkill -9 $$"
    )
    before = with_results(folder)
    assert_passes(execute(folder, "bash", "run.sh"))
    assert contents(folder) == before


def test_ctrl_c_ends_every_process_and_puts_the_files_back(tmp_path):
    pids = tmp_path / "cache" / "pids"
    pids.parent.mkdir()
    script = f"""
import subprocess
daemon = subprocess.Popen(["sleep", "600"], start_new_session=True)
train(1, after_step=save)
print(os.getpid(), os.getppid(), daemon.pid, file=open("{pids}", "w"), flush=True)
time.sleep(600)
"""
    folder = project(tmp_path, SAVES_AND_RESUMES + script)
    before = with_results(folder)
    command = [EXECUTABLE, "exec", "--out", tmp_path / "report", "--", "python", "train.py"]
    with subprocess.Popen(command, cwd=folder, env=environment(XDG_CACHE_HOME=str(pids.parent))) as process:
        wait_until(lambda: pids.exists() and pids.read_text().endswith("\n"))
        assert contents(folder) != before
        process.send_signal(signal.SIGINT)
    assert not any(map(alive, pids.read_text().split()))
    assert contents(folder) == before


def test_a_script_that_cannot_fork_is_started_for_each_run(tmp_path):
    folder = project(tmp_path, "train()")
    first = "import threading, time\nthreading.Thread(target=time.sleep, args=[600], daemon=True).start()\n"
    check = "assert threading.active_count() == 2\n"
    (folder / "train.py").write_text(
        first + (folder / "train.py").read_text().replace("\ntrain()", f"\n{check}train()")
    )
    assert_passes(execute(folder, "python", "train.py"))


def test_a_console_script_of_an_environment_without_gradparity(tmp_path):
    folder = project(tmp_path, "main = train")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "other"], check=True)
    (site,) = (tmp_path / "other").glob("lib/python*/site-packages")
    (site / "libraries.pth").write_text(
        f"{next(path for path in sys.path if 'site-packages' in path)}\n{folder}"
    )
    (site / "sitecustomize.py").write_text("import builtins\nbuiltins.CUSTOMISED = True")
    program = tmp_path / "other" / "bin" / "trainer"
    program.write_text(f"#!{program.with_name('python')}\nfrom train import main\nassert CUSTOMISED\nmain()")
    program.chmod(0o755)
    assert_passes(execute(folder, program))


def test_a_control_that_does_not_fit_keeps_its_saved_tensors_on_disk(tmp_path):
    script = """
    import resource
    torch.set_num_threads(1)
    model = Net(width=16, depth=40)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    used = int(open("/proc/self/statm").read().split()[5]) * 4096
    # The activations take 900 MB, and with checkpointing a fifth of that.
    resource.setrlimit(resource.RLIMIT_DATA, (used + 500_000_000,) * 2)
    train(batch=lambda: torch.randn(24576, 16))
    """
    result = execute(
        project(tmp_path, script),
        "python",
        "train.py",
        flags=["--steps", 2],
        env={"MALLOC_MMAP_THRESHOLD_": "65536"},
    )
    assert_passes(result)
    assert result.case()["memory"]["control"] > 800_000_000
    assert any("saved tensors" in note for note in result.case()["notes"])


def test_more_steps_run_while_a_region_has_no_signal(tmp_path):
    script = """
    for step in range(1000):
        loss = model(torch.randn(256, 32)).square().mean() * (step >= 5) + model.head.bias.sum()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    """
    folder = project(tmp_path, script)
    assert_passes(execute(folder, "python", "train.py"))
    case = execute(folder, "python", "train.py", env={"FAULT": "rng"}).case()
    assert "from step 6 on" in case["findings"][0]["message"]


@pytest.mark.parametrize(
    ("script", "status", "words"),
    [
        ("model = model.head\ntrain()", "inconclusive", "does not use activation checkpointing"),
        ("print('only prepares')", "inconclusive", "without a step of a torch.optim"),
        ("optimizer.step = lambda: None\ntrain(5)", "inconclusive", "ends without a step"),
        (
            "other = Net()\nspare = torch.optim.SGD(other.parameters())\ntrain()",
            "inconclusive",
            "took no step in the first 32",
        ),
        ("train(1)", "inconclusive", "ends after one optimizer step"),
        ("train(batch=lambda: torch.randn(256, 32) + time.time() % 1)", "inconclusive", "is not repeatable"),
        ("open('absent.csv')", "error", "before it trained: FileNotFoundError"),
        ("train(after_step=lambda step: 1 / (1 - step))", "error", "ZeroDivisionError"),
        ("train(2)\nsys.exit(4)", "error", "SystemExit: 4"),
        ("time.sleep(600)", "error", "did not begin to train"),
    ],
)
def test_a_command_that_shows_nothing_gets_a_plain_message_and_no_pass(tmp_path, script, status, words):
    flags = ["--timeout", 15] if "sleep" in script else []
    result = execute(project(tmp_path, script), "python", "train.py", flags=flags)
    assert (result.status, result.case()["status"]) == (3, status)
    assert words in result.case()["reason"]


GAN = """
critic = Net()
critic_optimizer = torch.optim.Adam(critic.parameters())
while True:
    for _ in range(5):
        critic(model(torch.randn(256, 32)).detach()).mean().backward()
        critic_optimizer.step()
        critic_optimizer.zero_grad()
    model(torch.randn(256, 32)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
"""

FLAG_AS_ARGUMENT = """
def main(ckpt):
    while True:
        hidden = model.embed(torch.randn(256, 32))
        for block in model.blocks:
            hidden = checkpoint(block, hidden, use_reentrant=False) if ckpt else hidden + block(hidden)
        hidden.square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
main(True)
"""

FREEZES_LATER = """
model.options["use_reentrant"] = True
train(after_step=lambda step: model.embed.requires_grad_(step < 1))
"""

INPUT_GRADIENT = """
model.options["use_reentrant"] = True
def adversarial():
    inputs = torch.randn(256, 32, requires_grad=True)
    return inputs.detach() + torch.autograd.grad(model(inputs).sum(), inputs)[0].sign()
train(batch=adversarial)
"""


@pytest.mark.parametrize(
    ("script", "fault", "cause"),
    [
        (GAN, "frozen", "frozen-inputs"),
        (FLAG_AS_ARGUMENT, "", "different-path"),
        (FREEZES_LATER, "", "frozen-inputs"),
        (INPUT_GRADIENT, "", "reentrant-grad"),
        ("train(1)", "frozen", "frozen-inputs"),
        ("model.eval()\ntrain(4)\nmodel.train()\ntrain()", "rng", "rng-not-replayed"),
    ],
    ids=["rare optimizer", "flag as argument", "freezes later", "input gradient", "one step", "eval first"],
)
def test_a_fault_is_found_in_a_loop_of_any_shape(tmp_path, script, fault, cause):
    result = execute(project(tmp_path, script), "python", "train.py", env={"FAULT": fault})
    assert (result.status, causes(result.case())) == (1, {cause}), result.stdout


KEEPS_ACTIVATIONS = """
for block in model.blocks:
    for layer in block.children():
        layer.register_forward_hook(lambda module, inputs, output: vars(module).update(seen=[inputs, output]))
train()
"""

# Pruning keeps the product of a weight and a buffer, which is no activation.
KEEPS_PRUNED_WEIGHTS = """
from torch.nn.utils import prune
model = Net(width=256)
for block in model.blocks:
    prune.random_unstructured(block.up, "weight", 0.5)
    prune.random_unstructured(block.down, "weight", 0.5)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
train(batch=lambda: torch.randn(64, 256))
"""


def test_a_region_may_keep_derived_weights_but_no_activations(tmp_path):
    result = execute(project(tmp_path, KEEPS_ACTIVATIONS), "python", "train.py")
    assert (result.status, causes(result.case())) == (1, {"activations-retained"}), result.stdout
    result = execute(project(tmp_path, KEEPS_PRUNED_WEIGHTS), "python", "train.py")
    assert result.case()["status"] == "pass", result.stdout


GRADIENT_PENALTY = """
while True:
    inputs = torch.randn(256, 32, requires_grad=True)
    outputs = model(inputs)
    (gradient,) = torch.autograd.grad(outputs.sum(), inputs, create_graph=True)
    (outputs.square().mean() + gradient.square().mean()).backward()
    optimizer.step()
    optimizer.zero_grad()
"""

GENERATOR_OUTLIVES_A_STEP = """
critic = torch.nn.Linear(32, 1)
critic_optimizer = torch.optim.Adam(critic.parameters())
while True:
    fake = model(torch.randn(256, 32))
    critic_optimizer.zero_grad()
    critic(fake.detach()).mean().backward()
    critic_optimizer.step()
    optimizer.zero_grad()
    critic(fake).square().mean().backward()
    optimizer.step()
"""


@pytest.mark.parametrize(
    "script", [GAN, GRADIENT_PENALTY, GENERATOR_OUTLIVES_A_STEP], ids=["gan", "penalty", "outlives"]
)
def test_a_healthy_loop_of_any_shape_passes(tmp_path, script):
    assert_passes(execute(project(tmp_path, script), "python", "train.py"))


def test_two_checks_in_one_folder_take_turns(tmp_path):
    folder = project(tmp_path, SAVES_AND_RESUMES + "train(after_step=save)")
    before = with_results(folder)

    def check(name):
        return gradparity(
            "exec", "--out", tmp_path / name, "python", "train.py", "--lr", 1, cwd=folder
        ).returncode

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(check, ["first", "second"])) == [0, 0]
    assert contents(folder) == before


def test_a_script_that_ends_by_itself_is_judged_on_the_steps_that_it_took(tmp_path):
    result = execute(project(tmp_path, "train(2)"), "python", "train.py")
    assert_passes(result)
    assert runs_of(result) == 2 and "after 2 of the 3 steps" in result.stdout


def test_a_suite_lists_commands_and_expectations_hold_their_failures(tmp_path):
    folder = project(tmp_path, "train()")
    entries = [
        {"command": ["python", "train.py"], "steps": 2},
        {"command": "FAULT=batch-norm python train.py"},
    ]
    (folder / "suite.json").write_text(json.dumps(entries))
    flags = ["project/suite.json", "--expect", "known.json"]
    run(tmp_path / "first", *flags, "--update-expectations", cwd=tmp_path)
    result = run(tmp_path / "second", *flags, cwd=tmp_path)
    assert result.status == 0
    assert [(case["status"], case["expectation"]) for case in result.cases()] == [
        ("pass", None),
        ("fail", "known"),
    ]
    assert (
        result.cases()[0]["reproduce"] == "gradparity exec --steps 2 -- sh -c 'cd project && python train.py'"
    )
    for name, document in (("suite", entries), ("report", result.report)):
        jsonschema.validate(document, json.loads((ROOT / "schemas" / f"{name}.schema.json").read_text()))


def test_run_points_a_training_script_to_exec_and_does_not_run_it(tmp_path):
    folder = project(tmp_path, "open('ran', 'w')")
    done = gradparity("run", "train.py", cwd=folder)
    assert done.returncode == 2 and "gradparity exec -- python train.py" in done.stderr
    assert not (folder / "ran").exists()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "too few arguments"),
        (["train.py"], "gradparity exec -- python train.py"),
        (["--steps", "1", "--", "python"], "from 2 to"),
    ],
)
def test_bad_usage_is_refused_in_one_line(tmp_path, arguments, words):
    done = gradparity("exec", *arguments, cwd=project(tmp_path, ""))
    assert done.returncode == 2 and words in done.stderr
