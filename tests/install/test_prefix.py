"""An install works wherever it is moved, and owes nothing to the checkout or the build."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
HEADERS = sorted(path.name for path in (ROOT / "include").glob("*.h"))


def output(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_program_answers_and_hello_builds_both_ways(prefix, default_model):
    assert output(ROOT / "scripts/check-install", prefix, default_model).count("Paris") >= 4


def test_the_rank_program_and_the_cuda_module_are_found_in_it(prefix, libdir, build_dir):
    report = json.loads(
        output(
            prefix / "bin/troupe",
            "doctor",
            ROOT / "bench/shapes/smollm2-135m",
            "--devices",
            "cpu",
            "--random-weights",
            "--json",
        )
    )
    found = {check["check"]: check["message"] for check in report["checks"]}
    assert found["helper"] == f"{libdir}/troupe/troupe-rank"
    if (build_dir / "libtroupe-cuda.so").exists():
        assert found["CUDA module"] == f"{libdir}/troupe/libtroupe-cuda.so"


def test_nothing_that_finds_a_file_names_where_it_was_made(prefix, libdir, build_dir):
    binaries = [prefix / "bin/troupe", libdir / "libtroupe.so", *(libdir / "troupe").iterdir()]
    recipes = [libdir / "pkgconfig/troupe.pc", *(libdir / "cmake/troupe").iterdir()]
    text = "".join(re.findall(r".*PATH.*", output("readelf", "-d", *binaries)))
    text += "".join(path.read_text() for path in recipes)
    assert "$ORIGIN" in text
    assert [folder for folder in (ROOT, build_dir, prefix.parent) if f"{folder}/" in text] == []


def test_it_is_under_30_mb(prefix):
    assert 10**6 < sum(path.lstat().st_size for path in prefix.rglob("*")) < 30 * 10**6


def test_the_libraries_export_only_our_names(libdir):
    assert "[libtroupe.so.0]" in output("readelf", "-d", libdir / "libtroupe.so")
    libraries = [libdir / "libtroupe.so", *libdir.glob("troupe/*.so")]
    names = [
        name for each in libraries for name in output("nm", "-Dj", "--defined-only", each).split()
    ]
    assert "troupe_open" in names
    assert [name for name in names if not name.startswith("troupe_")] == []


@pytest.mark.parametrize("header", HEADERS)
@pytest.mark.parametrize(("compiler", "standard"), [("cc", "c99"), ("c++", "c++11")])
def test_each_header_compiles_alone_and_links(prefix, libdir, tmp_path, header, compiler, standard):
    function = re.search(
        r"^TROUPE_API [^(]*?(\w+)\(", (ROOT / "include" / header).read_text(), re.M
    )
    source = f"#include <{header}>\n" * 2
    source += f"int main(void) {{ void (*volatile f)(void) = (void (*)(void)){function[1]};"
    source += " return !f; }\n"
    flags = [f"-std={standard}", "-pedantic-errors", "-Wall", "-Wextra", "-Wundef", "-Werror"]
    flags += ["-I", prefix / "include", "-L", libdir, "-o", tmp_path / "program"]
    output(compiler, *flags, "-x", standard.rstrip("0123456789"), "-", "-ltroupe", input=source)


def test_without_a_driver_a_request_for_a_gpu_says_what_is_missing(prefix, tmp_path):
    """An empty file stands in front of any driver that this machine has."""
    (tmp_path / "libcuda.so.1").touch()
    variables = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
    variables.pop("CUDA_VISIBLE_DEVICES", None)
    command = [prefix / "bin/troupe", "bench", ROOT / "bench/shapes/smollm2-135m"]
    command += ["--random-weights", "--devices", "0"]
    done = subprocess.run(command, capture_output=True, text=True, env=variables)
    assert done.returncode == 1
    assert re.search(r"libcuda\.so\.1.*Install the driver, or use --devices cpu", done.stderr)


@pytest.mark.unsanitized("the package would depend on a sanitizer in place of jemalloc")
@pytest.mark.skipif(not shutil.which("dpkg-shlibdeps"), reason="a .deb needs dpkg-dev")
def test_the_deb_depends_on_our_libraries_and_none_of_nvidias(build_dir, tmp_path):
    flags = ["-G", "DEB", "-B", tmp_path, "-D", "CPACK_DEBIAN_COMPRESSION_TYPE=gzip"]
    output("cpack", "--config", build_dir / "CPackConfig.cmake", *flags)
    (deb,) = tmp_path.glob("*.deb")
    depends = output("dpkg-deb", "--field", deb, "Depends")
    assert all(name in depends for name in ("libck0", "libcurl4", "libjemalloc2", "libpcre2-8-0"))
    assert not re.search("cuda|cublas|nccl|nvidia|troupe", depends)
    assert output("dpkg-deb", "--info", deb, "shlibs").startswith("libtroupe 0 troupe (>= ")
    has_module = "libtroupe-cuda.so" in output("dpkg-deb", "--contents", deb)
    assert has_module == (build_dir / "libtroupe-cuda.so").exists()
