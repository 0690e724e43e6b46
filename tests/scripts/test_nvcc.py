"""With an nvcc that cannot build the CUDA module, the build goes on without it and says why."""

import os
import shutil
import subprocess

import pytest

REJECTION = "host_config.h:143:2: error: #error -- unsupported GNU version! gcc 99 is too new"


@pytest.fixture
def nvcc(tmp_path):
    """nvcc(version) writes a stand-in that gives its version, and rejects the host compiler."""

    def write(version):
        path = tmp_path / "bin" / "nvcc"
        path.parent.mkdir(exist_ok=True)
        banner = f"nvcc: NVIDIA (R) Cuda compiler driver\nCuda compilation tools, release {version}"
        path.write_text(
            f'#!/bin/sh\ncase "$*" in *--version) exec echo "{banner}, V{version}.1"; esac\n'
            f'echo "{REJECTION}" >&2\nexit 1\n'
        )
        path.chmod(0o755)
        return path

    return write


@pytest.fixture
def configure(pytestconfig, tmp_path):
    """As the scripts do. Gives the messages on one line, and whether the module will be built."""

    def run(*options, **variables):
        kept = {name: value for name, value in os.environ.items() if not name.startswith("CUDA")}
        own = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "TROUPE_BUILD": f"{tmp_path}/build"}
        done = subprocess.run(
            ["bash", "-euc", 'source scripts/setup.sh; build_configure "$@"', "-", *options],
            cwd=pytestconfig.rootpath,
            env=kept | own | variables,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        rules = (tmp_path / "build" / "build.ninja").read_text()
        assert "libtroupe.so" in rules
        return " ".join(done.stderr.split()), "libtroupe-cuda.so" in rules

    return run


def test_an_old_nvcc_is_left_out_however_it_is_named(configure, nvcc):
    for version, options, variables in [
        ("12.3", [], {}),
        ("11.5", [], {"CUDACXX": f"{nvcc(0)} -ccbin g++"}),
        ("12.0", [f"-DCMAKE_CUDA_COMPILER={nvcc(0)}"], {}),
    ]:
        nvcc(version)
        said, has_module = configure(*options, **variables)
        assert not has_module
        assert all(it in said for it in ("CPU only", f"it is version {version}.", "12.4 or later"))


@pytest.mark.parametrize("version", ["12.4", "12.10"])
def test_an_nvcc_that_rejects_the_host_compiler_is_left_out(configure, nvcc, version):
    said, has_module = configure(f"-DCMAKE_CUDA_COMPILER={nvcc(version)}")
    assert not has_module
    assert all(it in said for it in ("CPU only", REJECTION, "CMAKE_CUDA_HOST_COMPILER"))


def test_an_nvcc_that_does_not_run_is_left_out(configure, tmp_path):
    said, has_module = configure(f"-DCMAKE_CUDA_COMPILER={tmp_path}/absent")
    assert "absent cannot be used: it does not run" in said and not has_module


@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not installed")
def test_a_toolkit_that_is_mended_is_found_by_the_next_run(configure, nvcc):
    path = nvcc("12.0")
    assert not configure()[1]
    path.unlink()
    said, has_module = configure()
    assert has_module and "Warning" not in said
