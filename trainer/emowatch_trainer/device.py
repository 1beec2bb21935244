"""Selects the device and the floating-point precision for training."""

from functools import cache

import torch


def select_device() -> torch.device:
    """Return the CUDA device if one is available, else the CPU."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def autocast_bf16(device: torch.device) -> torch.autocast:
    """Return a context manager that autocasts to bf16 if `device` supports it in hardware.

    On other devices it has no effect, because emulated bf16 is far slower than float32.
    """
    return torch.autocast(device.type, torch.bfloat16, enabled=_supports_bf16(device.type))


@cache
def _supports_bf16(device_type: str) -> bool:
    if device_type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    # This function is private in torch; tests/trainer/test_device.py fails if an upgrade changes it.
    return bool(torch.cpu._is_avx512_bf16_supported())
