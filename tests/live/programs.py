"""Finds the programs that `install-engines.sh` unpacks."""

import os
import shutil

import pytest

from bench.engines import ENGINES


def program(name):
    """A missing one fails the test: skipping it would pass for a check that was made."""
    folders = [ENGINES / "debian/usr/bin", ENGINES / "debian/usr/sbin", os.environ["PATH"], "/usr/sbin"]
    found = shutil.which(name, path=os.pathsep.join(map(str, folders)))
    return found or pytest.fail(f"{name} is neither among the test engines nor on the PATH. Install it.")
