"""Times the CPU compare kernel beside torch.testing.assert_close and the memory's read speed."""

import argparse
import json
import os
import subprocess
import time
from pathlib import Path

import torch

DTYPES = ("float64", "float32", "bfloat16", "float16")
REPEATS = 3


def kernel_runs(binary: Path, threads: int, clock: str) -> tuple[dict[str, float], int]:
    """The best seconds of each large benchmark, and the bytes of one tensor."""
    command = [
        str(binary.resolve()),
        "--benchmark_filter=read_memory|compare_large",
        "--benchmark_format=json",
        "--benchmark_min_time=0.2",
        f"--benchmark_repetitions={REPEATS}",
    ]
    output = subprocess.check_output(command, env={**os.environ, "BENCH_THREADS": str(threads)})
    runs = [run for run in json.loads(output)["benchmarks"] if run["run_type"] == "iteration"]
    best: dict[str, float] = {}
    for run in runs:
        name = run["name"].removesuffix("/process_time/real_time")
        best[name] = min(best.get(name, float("inf")), run[f"{clock}_time"] * 1e-9)
    return best, int(runs[0]["tensor_bytes"])


def torch_seconds(dtype: torch.dtype, size: int, clock: str) -> float:
    """The best time on equal tensors, for which assert_close builds no error message."""
    now = time.process_time if clock == "cpu" else time.perf_counter
    reference = torch.empty(size // dtype.itemsize, dtype=dtype).uniform_(-2, 2)
    other = reference.clone()
    times = []
    for _ in range(REPEATS):
        start = now()
        torch.testing.assert_close(other, reference)
        times.append(now() - start)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=Path("build/bench/kernels_bench"))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--clock", choices=["real", "cpu"], default="real", help="cpu suits a busy machine")
    args = parser.parse_args()
    if args.threads < 1:
        parser.error("--threads must be at least 1")
    if not args.binary.is_file():
        parser.error(f"{args.binary} is missing: ./dev bench builds it")
    torch.set_num_threads(args.threads)

    seconds, size = kernel_runs(args.binary, args.threads, args.clock)
    memory = seconds["read_memory"]
    print(f"Two tensors of {size >> 20} MiB, {args.threads} thread(s), {args.clock} time")
    print(f"Memory reads at {2 * size / memory / 1e9:.1f} GB/s")
    print("Targets: 25 times assert_close, 80% of memory")
    print(f"{'dtype':10}{'values':8}{'kernel ms':>10}{'assert_close ms':>17}{'times':>8}{'of memory':>11}")
    for name in DTYPES:
        baseline = torch_seconds(getattr(torch, name), size, args.clock)
        for noisy, values in enumerate(("equal", "noisy")):
            own = seconds[f"compare_large/{name}/noisy:{noisy}"]
            times = f"{own * 1e3:10.1f}{baseline * 1e3:17.1f}"
            print(f"{name:10}{values:8}{times}{baseline / own:8.1f}{memory / own:11.0%}")


if __name__ == "__main__":
    main()
