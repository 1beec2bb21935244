"""Detection of bf16 support on a CPU, which calls a private torch function."""

import sys
from pathlib import Path

import pytest
import torch

from emowatch_trainer import device


@pytest.fixture(autouse=True)
def empty_detection_cache():
    device._supports_bf16.cache_clear()
    yield
    device._supports_bf16.cache_clear()


def get_matmul_dtype():
    with device.autocast_bf16(torch.device("cpu")):
        return (torch.ones(2, 2) @ torch.ones(2, 2)).dtype


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc/cpuinfo")
def test_bf16_detection_matches_the_cpu_flags():
    has_bf16 = "avx512_bf16" in Path("/proc/cpuinfo").read_text().split()
    assert get_matmul_dtype() == (torch.bfloat16 if has_bf16 else torch.float32)


@pytest.mark.parametrize(("is_supported", "expected"), [(True, torch.bfloat16), (False, torch.float32)])
def test_autocast_is_enabled_only_if_torch_reports_hardware_support(monkeypatch, is_supported, expected):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: is_supported)
    assert get_matmul_dtype() == expected
