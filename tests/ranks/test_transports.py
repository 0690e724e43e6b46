"""A group finds a transport that works, and says which. A fake GPU stands in for NCCL where
there is none."""

import json
import re
import shutil
import subprocess

import pytest

from tests.ranks.processes import CHILD
from tests.ranks.streams import STREAMS, bits

NO_CUMEM = "through NCCL without cuMem host memory"
NO_INFINIBAND = "through NCCL without InfiniBand"
NO_P2P = "through NCCL without P2P"
SOCKETS = "through NCCL's sockets"
HOST = "through the host"
FALLBACKS = [NO_CUMEM, NO_INFINIBAND, NO_P2P, SOCKETS, HOST]
CUMEM = "NCCL_CUMEM_HOST_ENABLE"
NO_NVLS = "NCCL_NVLS_ENABLE=0"
KEY = "sixteen-byte-key"
SYMPTOMS = {
    "hang": r"ranks? 0.* did not finish testing the collective within \d+ s",
    "damage": "a test sum gave .* Something between the ranks damages data",
    "error": "NCCL failed: ",
    "crash": "it was killed by signal 9",
    "missing": "NCCL did not load",
}
on_each_nccl = pytest.mark.parametrize(
    "device",
    ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)],
    ids=["fake", "real"],
    indirect=True,
)


def tries(leader):
    return re.findall(r"Trying again (through .*)", leader.log)


def reads(process, rank=""):
    return set(re.findall(rf"{rank}.*NCCL reads (.*)", process.log))


@on_each_nccl
@pytest.mark.parametrize(
    ("fault", "cure", "fallbacks", "settings"),
    [
        ("none", "", [], ""),
        ("error", CUMEM, FALLBACKS[:1], f"{CUMEM}=0"),
        ("crash", "NCCL_IB_DISABLE", FALLBACKS[:2], f"NCCL_IB_DISABLE=1 {CUMEM}=0"),
        ("damage", "NCCL_P2P_DISABLE", FALLBACKS[:3], f"NCCL_P2P_DISABLE=1 {CUMEM}=0"),
        (
            "error",
            "NCCL_SHM_DISABLE",
            FALLBACKS[:4],
            f"NCCL_P2P_DISABLE=1 NCCL_SHM_DISABLE=1 NCCL_IB_DISABLE=1 {CUMEM}=0",
        ),
        ("damage", "NOTHING", FALLBACKS, ""),
    ],
    ids=["working", "no-cumem", "no-infiniband", "no-p2p", "sockets", "host"],
)
def test_each_transport_is_tried_in_turn_and_gives_the_same_bits(
    cluster, nccl, undisturbed, fault, cure, fallbacks, settings
):
    nccl(fault, cure)
    leader = cluster.batch("--devices", "0,0")
    leader.ask(STREAMS)
    assert bits(leader.ends().replies) == undisturbed
    assert tries(leader) == fallbacks
    assert leader.stats["collective"] == ("host" if HOST in fallbacks else "nccl")
    assert leader.stats["group_restarts"] == 0
    if fallbacks:
        leader.says(SYMPTOMS[fault])
        cost = "" if fallbacks == [NO_CUMEM] else ", which is slower"
        remedy = f"set {settings}" if settings else "give --collective host"
        leader.says(f"sums go {fallbacks[-1]}{cost}. To start that way at once, {remedy}\n")


@on_each_nccl
def test_a_host_program_gets_past_a_hang_and_keeps_its_environment(cluster, nccl, build_dir, model):
    step_timeout_s = nccl("hang", CUMEM)
    host = cluster.start(build_dir / "gpu_host", model, step_timeout_s)
    assert re.search(f"{SYMPTOMS['hang']}. Trying again {NO_CUMEM}", host.ends().log)
    assert f"set {CUMEM}=0" in host.log


def test_a_hang_that_nothing_cures_ends_a_group_that_must_use_nccl(cluster, nccl):
    step_timeout_s = nccl("hang")
    leader = cluster.batch(
        "--devices", "0,1", "--collective", "nccl", "--step-timeout", step_timeout_s
    )
    leader.fails(SYMPTOMS["hang"])
    assert tries(leader) == FALLBACKS[:-1]


def test_without_nccl_no_setting_of_its_is_tried(cluster, nccl):
    nccl("missing")
    leader = cluster.batch("--devices", "0,1").ends()
    assert tries(leader) == [HOST]
    cluster.batch("--devices", "0,1", "--collective", "nccl").fails(SYMPTOMS["missing"])


@pytest.mark.parametrize("fault", ["error", "crash"])
def test_a_worker_follows_the_fallback(cluster, nccl, undisturbed, fault):
    nccl(fault, "NCCL_IB_DISABLE")
    leader, worker = cluster.leader(), cluster.worker()
    leader.ask(STREAMS)
    assert bits(leader.ends().replies) == undisturbed
    assert tries(leader) == FALLBACKS[:2]
    assert {"NCCL_IB_DISABLE=1", f"{CUMEM}=0"} < reads(worker.ends())


def test_only_ranks_that_share_a_gpu_pass_for_two_hosts(cluster, nccl):
    apart, together = (cluster.batch("--devices", devices).ends() for devices in ("0,1", "1,1"))
    assert reads(apart) == {"NCCL_SOCKET_IFNAME==lo", NO_NVLS}
    assert reads(together, CHILD) == reads(apart) | {"NCCL_HOSTID=troupe-rank-0"}


def test_nccl_gets_the_interface_that_reached_the_leader_unless_told(cluster, hosts, nccl):
    cluster.address = "10.0.0.1:29400"
    for told, read in [({}, "=wire"), ({"NCCL_SOCKET_IFNAME": "ib"}, "ib")]:
        cluster.variables |= told
        leader = cluster.leader(under=hosts[0], key=KEY)
        worker = cluster.worker("--devices", 1, under=hosts[1], key=KEY)
        assert (
            reads(leader.ends()) == reads(worker.ends()) == {f"NCCL_SOCKET_IFNAME={read}", NO_NVLS}
        )


def test_a_default_gives_way_to_the_environment_and_to_nccl_conf_file(cluster, nccl, tmp_path):
    conf = tmp_path / "nccl.conf"
    cluster.variables |= {"NCCL_CONF_FILE": str(conf)}
    conf.write_text("#NCCL_NVLS_ENABLE=1\nNCCL_NVLS_ENABLED=1\nNCCL_SOCKET_IFNAME==ib0")
    assert reads(cluster.batch("--devices", "0,1").ends()) == {f"NCCL_CONF_FILE={conf}", NO_NVLS}
    cluster.variables |= {"NCCL_NVLS_ENABLE": "1"}
    assert "NCCL_NVLS_ENABLE=1" in reads(cluster.batch("--devices", "0,1").ends())


def test_a_default_gives_way_to_the_users_and_the_systems_nccl_conf(cluster, nccl, tmp_path):
    """In a mount namespace, with an /etc of its own."""
    etc = tmp_path / "etc"
    etc.mkdir()
    (etc / "passwd").write_text(f"root:x:0:0::{tmp_path}:/bin/sh\n")
    (etc / "nccl.conf").write_text("NCCL_NVLS_ENABLE=1\n")
    (tmp_path / ".nccl.conf").write_text("NCCL_SOCKET_IFNAME=ib\n")
    shutil.copy("/etc/ld.so.cache", etc)
    script = 'mount --bind "$0" /etc && exec "$@"'
    under = ("unshare", "--map-root-user", "--mount", "sh", "-c", script, etc)
    if not shutil.which("unshare") or subprocess.run([*under, "true"]).returncode:
        pytest.skip("no mount namespace can be made")
    leader = cluster.batch("--devices", "0,0", under=under).ends()
    assert reads(leader, CHILD) == {"NCCL_HOSTID=troupe-rank-0"}


@on_each_nccl
def test_the_doctor_names_the_setting_that_is_needed(cluster, nccl):
    nccl("error", CUMEM)
    doctor = cluster.run("doctor", "--devices", "0,0", "--json").ends()
    checks = json.loads((doctor.folder / "out").read_text())["checks"]
    words = "\n".join(f"{check['check']}: {check['message']}" for check in checks)
    assert re.search(f"transport: .*set {CUMEM}=0", words)
    assert "collective: 2 child processes sum correctly through NCCL" in words


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["gpu"], indirect=True)
def test_an_interface_that_does_not_exist_leaves_the_host(cluster, undisturbed):
    cluster.variables = {"NCCL_SOCKET_IFNAME": "absent", "CUDA_VISIBLE_DEVICES": " 0 "}
    leader = cluster.batch("--devices", "0, 0")
    leader.ask(STREAMS)
    assert bits(leader.ends().replies) == undisturbed
    assert tries(leader)[-1] == HOST
