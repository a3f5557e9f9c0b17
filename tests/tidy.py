"""Runs clang-tidy on every C++ file of a build: python tests/tidy.py BUILD [FOLDER...]

Nearly all of its time goes into the standard and library headers, so the files of one folder that
share their flags are checked as one unit.
"""

import json
import os
import shlex
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# clang would take the standard library of the system's GCC, which may be another than the build's.
LIBGCC = subprocess.check_output(["c++", "-print-libgcc-file-name"], text=True).strip()
HEADERS = [f"--gcc-install-dir={Path(LIBGCC).resolve().parent}"]


def flags_of(entry):
    """Less the compiler's own files: its output and its precompiled header."""
    words = iter(shlex.split(entry["command"])[1:])
    for word in words:
        if word in ("-o", "-c", "-include"):
            next(words)
        elif word.startswith(("-I", "-D", "-std", "-isystem", "/")):
            yield word


def units(build, folders):
    grouped = defaultdict(list)
    for entry in json.loads((build / "compile_commands.json").read_text()):
        file = Path(entry["file"])
        # The build compiles the sources of some folders as one unit already.
        place = ROOT / file.relative_to(build) if file.parent.name == "Unity" else file
        wanted = any(place.is_relative_to(folder) for folder in folders) and not place.is_relative_to(build)
        if wanted and file.suffix == ".cpp":
            # Highway includes such a file again for each instruction set.
            alone = file.name if "HWY_TARGET_INCLUDE" in file.read_text() else ""
            grouped[file.parent, alone, tuple(flags_of(entry))].append(file)
    for number, ((_, _, flags), files) in enumerate(grouped.items()):
        unit = build / "tidy" / f"unit{number}.cpp"
        unit.parent.mkdir(exist_ok=True)
        unit.write_text("".join(f'#include "{file}"  // NOLINT\n' for file in files))
        yield files[0] if len(files) == 1 else unit, flags


def check(unit):
    file, flags = unit
    command = [
        "clang-tidy-22",
        "--quiet",
        f"--config-file={ROOT / '.clang-tidy'}",
        file,
        "--",
        *flags,
        *HEADERS,
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        print(done.stdout or done.stderr, flush=True)
    return done.returncode == 0


if __name__ == "__main__":
    found = list(units(Path(sys.argv[1]).resolve(), [Path(one).resolve() for one in sys.argv[2:]] or [ROOT]))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        sys.exit(0 if found and all(list(pool.map(check, found))) else 1)
