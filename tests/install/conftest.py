"""An install of the build, which has been moved since."""

import subprocess

import pytest


@pytest.fixture(scope="session")
def prefix(build_dir, tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    command = ["cmake", "--install", build_dir, "--prefix", folder / "first", "--strip"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="session")
def libdir(prefix):
    return next(prefix.rglob("libtroupe.so")).parent
