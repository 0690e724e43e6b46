"""The scripts install only what is missing, and list it where they cannot install."""

import shutil
import subprocess

import pytest

RECORDING_APT = 'echo "apt-get $*" >&2'


@pytest.fixture
def install(pytestconfig, tmp_path):
    """Installs the lint packages on a machine whose only other programs are the stand-ins given."""

    def run(stand_ins):
        for name in ("dirname", "env", "realpath"):
            (tmp_path / name).symlink_to(shutil.which(name))
        for name, body in {"git": "", "clang-format": "", **stand_ins}.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
            (tmp_path / name).chmod(0o755)
        done = subprocess.run(
            [shutil.which("bash"), "-euc", "source scripts/setup.sh; packages_install lint"],
            cwd=pytestconfig.rootpath,
            env={"PATH": str(tmp_path)},
            capture_output=True,
            text=True,
        )
        assert done.stdout == ""
        return done.returncode, done.stderr

    return run


def test_nothing_is_said_when_nothing_is_missing(install):
    assert install({"clang-tidy": "", "shellcheck": ""}) == (0, "")


def test_root_installs_the_missing_packages_and_says_which(install):
    status, said = install({"id": "echo 0", "apt-get": RECORDING_APT})
    assert status == 0
    assert "Installing clang-tidy shellcheck\n" in said
    assert "--no-install-recommends clang-tidy shellcheck\n" in said


def test_another_user_goes_through_sudo(install):
    sudo = 'echo through sudo >&2; exec "$@"'
    status, said = install({"id": "echo 1000", "apt-get": RECORDING_APT, "sudo": sudo})
    assert status == 0
    assert said.count("through sudo\napt-get") == 2


@pytest.mark.parametrize(
    "stand_ins",
    [
        {"id": "echo 0"},
        {"id": "echo 1000", "apt-get": RECORDING_APT},
        {"id": "echo 1000", "apt-get": RECORDING_APT, "sudo": "exit 1"},
    ],
    ids=["no apt", "no sudo", "sudo refuses"],
)
def test_without_apt_or_root_the_missing_packages_are_listed(install, stand_ins):
    status, said = install(stand_ins)
    assert status == 1
    assert said.endswith(" clang-tidy shellcheck\n")
