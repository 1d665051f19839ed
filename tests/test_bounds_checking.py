import os
import subprocess
import sys

from support import ROOT


def test_kernel_tests_pass_with_bounds_checking_on():
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-x", "-m", "kernel", "-p", "no:cacheprovider"],
        cwd=ROOT,
        env=os.environ | {"NUMBA_BOUNDSCHECK": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-4000:]
