"""Runs the checks that need a GPU, in parts. It builds and downloads nothing.

Each part ends within nine minutes, and writes to PART.txt as it goes.
"""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
import zipfile
from importlib import metadata
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
PARTS = ["kernel", "subjects", "field", "processes", "exec", "ranks", "sweep", "large", "bmtrain"]
SECONDS = 530


def unpack_missing_wheels():
    """Gives the folder that holds them. The interpreter's own packages stay as they are."""
    site = ROOT / "site"
    for wheel in sorted(ROOT.glob("wheels/*.whl")):
        if not any(metadata.distributions(name=wheel.name.partition("-")[0], path=[*sys.path, str(site)])):
            zipfile.ZipFile(wheel).extractall(site)
    return site


def run_part(part, options, environment):
    command = [sys.executable, "-u", "-m", "pytest", "-v", "-s", "-rs", "--tb=no", "-p", "no:cacheprovider"]
    command += [HERE / f"part_{part}.py", "--device", options.device, "--jobs", str(options.jobs)]
    if options.keep:
        command += ["--basetemp", options.out.absolute() / part]
    start = time.monotonic()
    with (
        (options.out / f"{part}.txt").open("w", buffering=1) as results,
        subprocess.Popen(
            command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, start_new_session=True
        ) as process,
    ):

        def end():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

        timer = threading.Timer(options.seconds, end)
        timer.start()
        try:
            for line in process.stdout:
                for file in (results, sys.stdout):
                    print(line.decode(errors="replace"), end="", file=file, flush=True)
            process.wait()
        finally:
            timer.cancel()
            end()
        outcome = {0: "passed", -signal.SIGKILL: "was cut short"}.get(process.returncode, "failed")
        for file in (results, sys.stdout):
            print(f"{part} {outcome} after {time.monotonic() - start:.0f} s", file=file)
    return process.returncode == 0


def main():
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)} (default: all)")
    parser.add_argument(
        "--device", choices=["cuda", "cpu"], default="cuda", help="on a CPU the parts are smaller"
    )
    parser.add_argument("--out", type=Path, default=ROOT / "results", help="the folder for the results")
    parser.add_argument("--jobs", type=int, default=min(len(os.sched_getaffinity(0)), 8))
    parser.add_argument("--seconds", type=float, default=SECONDS, help="the limit for each part")
    parser.add_argument("--keep", action="store_true", help="keep the reports, in a folder for each part")
    options = parser.parse_args()
    if unknown := [part for part in options.parts if part not in PARTS]:
        parser.error(f"no part is called {unknown[0]}: choose from {', '.join(PARTS)}")
    options.out.mkdir(parents=True, exist_ok=True)
    path = [ROOT / "build" / "package", ROOT / "tests" / "e2e", unpack_missing_wheels()]
    path += os.environ.get("PYTHONPATH", "").split(os.pathsep)
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, filter(None, path)))}
    if (ROOT / "build" / "lib").exists():
        folders = [
            ROOT / "build" / "lib",
            ROOT / "build" / "package" / "gradparity" / "lib",
            os.environ.get("LD_LIBRARY_PATH"),
        ]
        environment["LD_LIBRARY_PATH"] = os.pathsep.join(map(str, filter(None, folders)))
    failed = [part for part in options.parts or PARTS if not run_part(part, options, environment)]
    print(f"Failed: {', '.join(failed)}" if failed else "All passed.", f"The results are in {options.out}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
