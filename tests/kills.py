"""Interrupt `dvc repro` at seeded random moments, and compare the end with an unbroken run.

python -m tests.kills [--kills 20] [--seed 0]
"""

import argparse
import random
import re
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from tests.projects import Project
from tests.servers import kill_group

RESULTS = ("sweep", "train", "features", "probes")


def new_project(folder):
    project = Project.create(folder)
    project.edit("sweeps.tiny.epochs", 60)
    project.edit("sweeps.tiny.grid", {"degree": [0.5, 1], "recipe": ["fast", "paper"]})
    project.edit("montavon.networks", ["pmlp", "cnn"])
    project.edit("montavon.epochs", 20)
    return project


def interrupted(project, seconds, number):
    """Return the stage that was running, or None if the pipeline ended first."""
    with project.start("dvc", "repro", start_new_session=True) as process:
        try:
            output = process.communicate(timeout=seconds)[0]
        except subprocess.TimeoutExpired:
            kill_group(process, number)
            return ["start", *re.findall(r"Running stage '(\w+)'", process.communicate()[0])][-1]
    assert process.returncode == 0, output
    return None


def drop_emptied_lock(project):
    """DVC rewrites this file in place. The manual says to delete it if a kill leaves it empty."""
    lock = project.folder / ".dvc/tmp/rwlock"
    if lock.exists() and not lock.stat().st_size:
        lock.unlink()
        print("   That emptied DVC's .dvc/tmp/rwlock, which was deleted.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    moments = random.Random(options.seed)
    with tempfile.TemporaryDirectory() as folder:
        unbroken, started = new_project(Path(folder, "unbroken")), time.monotonic()
        unbroken.repro()
        whole_run, kills = time.monotonic() - started, 0
        while kills < options.kills:
            project = new_project(Path(tempfile.mkdtemp(dir=folder)))
            while kills < options.kills:
                number = moments.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGINT])
                seconds = moments.uniform(0.02, 0.3) * whole_run
                if not (stage := interrupted(project, seconds, number)):
                    break
                kills += 1
                print(f"{kills}: {number.name} after {seconds:.1f} s, in {stage}", flush=True)
                drop_emptied_lock(project)
            project.repro()
            project.check_views()
            assert project.results(*RESULTS) == unbroken.results(*RESULTS)
            assert len(project.runs()) == len(unbroken.runs())
            print("The results are identical, each run is there once, and none is running.")


if __name__ == "__main__":
    main()
