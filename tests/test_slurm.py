"""The manual's Slurm script, with shell functions in place of Slurm's programs."""

import os
import re
import subprocess

from helpers import ROOT

# srun runs until scancel is called, and at once gives the script the signal that comes before the time limit.
SLURM = """
srun() { echo "srun $*"; kill -USR1 $$; until [ -e cancelled ]; do sleep 0.01; done; echo saved; }
scancel() { touch cancelled; }
scontrol() { if [ "$1" = show ]; then printf 'first\\nsecond\\n'; else echo "scontrol $*"; fi; }
"""


def test_the_script_hands_on_its_cores_and_requeues_after_the_run_has_saved(tmp_path):
    script = re.search(r"^#!/bin/bash\n.*?(?=^```)", (ROOT / "docs/clusters.md").read_text(), re.S | re.M)[0]
    job = {"SLURM_JOB_ID": "123456", "SLURM_NNODES": "2", "SLURM_CPUS_PER_TASK": "32", "SLURM_JOB_NODELIST": "both"}
    options = {"cwd": tmp_path, "env": os.environ | job, "capture_output": True, "text": True, "timeout": 60}
    started, *then = subprocess.run(["bash", "-c", SLURM + script], **options).stdout.splitlines()
    assert started.startswith("srun --cpus-per-task 32 torchrun --nnodes 2 ") and "first:23456" in started
    assert then == ["saved", "scontrol requeue 123456"]
