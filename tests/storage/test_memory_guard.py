"""The guard refuses what would pass the machine's, a container's or the process's limit."""

import struct
from types import SimpleNamespace

import psutil
import pytest
import torch

from rctorch import _memory
from rctorch._checks import check_memory

GIB = 2**30


def assert_room_is(n_bytes, device=None):
    check_memory(0.7 * n_bytes, "This", "Ask for less.", device)
    with pytest.raises(MemoryError, match=r"This would need .* GiB\. Ask for less"):
        check_memory(0.9 * n_bytes, "This", "Ask for less.", device)


@pytest.fixture
def groups(tmp_path, monkeypatch):
    monkeypatch.setattr(_memory, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(_memory, "_GROUPS", tmp_path)
    return tmp_path


def test_without_control_groups_the_machine_is_the_limit(groups, monkeypatch):
    total = psutil.Process().memory_info().rss + GIB
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=total))
    assert_room_is(GIB)


@pytest.mark.parametrize(
    ("membership", "limited", "unlimited"),
    [
        ("0::/", "memory.max", "other/memory.max"),
        ("0::/slurm/job_7/step_0", "slurm/job_7/memory.max", "slurm/job_7/step_0/memory.max"),
        ("5:cpu:/\n4:memory:/docker/1f\n0::/", "memory/memory.limit_in_bytes", "memory.max"),
    ],
    ids=["docker", "slurm", "docker with version 1"],
)
def test_a_containers_limit_counts(groups, membership, limited, unlimited):
    limit = psutil.Process().memory_info().rss + GIB
    for name, text in {"membership": membership, limited: limit, unlimited: "max"}.items():
        (groups / name).parent.mkdir(parents=True, exist_ok=True)
        (groups / name).write_text(f"{text}\n")
    assert_room_is(GIB)


def test_the_limit_of_the_address_space_counts():
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + GIB, before[1]))
    try:
        assert_room_is(GIB)
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


@pytest.mark.parametrize(("flags", "limits"), [(0, []), (0x100, [5]), (0x2200, [7])])
def test_the_limits_of_a_windows_job_are_read_where_their_flags_are_set(flags, limits):
    def query(job, kind, answer, size, length):
        basic = struct.pack("qqINNINII", 0, 0, flags, 1, 2, 3, 4, 0, 0)
        answer.raw = basic + bytes(6 * 8) + struct.pack("NNNN", 5, 7, 9, 9)

    assert _memory._job_limits(SimpleNamespace(QueryInformationJobObject=query)) == limits


def test_a_card_is_judged_by_its_own_memory(monkeypatch):
    card = {
        "is_available": True,
        "get_device_properties": SimpleNamespace(total_memory=8000 * GIB),
        "get_per_process_memory_fraction": 0.5,
        "memory_allocated": 1000 * GIB,
    }
    for name, answer in card.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    assert_room_is(3000 * GIB, torch.device("cuda"))
