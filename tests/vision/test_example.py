"""The Makefile of examples/pictures, as far as it goes without the photos."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

MAKEFILE = Path(__file__).parents[2] / "examples/pictures/Makefile"


@pytest.mark.skipif(not shutil.which("make"), reason="Install make to test the example.")
def test_clean_removes_the_models_and_keeps_the_corpora(tmp_path):
    def planned(target):
        command = ["make", "--dry-run", "-f", MAKEFILE, target]
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    steps, removed = planned("all"), set(planned("clean").split())
    models = set(re.findall(r"--save-dir (\S+)", steps))
    corpora = set(re.findall(r"--trainpref (work/[^/]+)", steps))
    assert (len(models), len(corpora)) == (5, 1)
    assert models <= removed
    assert not corpora & removed
