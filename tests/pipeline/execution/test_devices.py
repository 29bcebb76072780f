import threading

import pytest
import torch

from pseudosal.pipeline.execution.devices import acquire_device_lock, use_mixed_precision


@pytest.mark.parametrize("name", ["cuda:1", "mps"])
def test_gpu_without_bfloat16_uses_float32(monkeypatch, name):
    monkeypatch.setattr(
        torch.cuda, "get_device_capability", lambda device: (9 - 2 * device.index, 5)
    )
    with use_mixed_precision(torch.device(name)):
        assert not torch.is_autocast_enabled(torch.device(name).type)


def test_mps_lock_serializes_threads():
    def use_device():
        with acquire_device_lock(torch.device("mps")):
            order.append("second")

    order, thread = [], threading.Thread(target=use_device)
    with acquire_device_lock(torch.device("mps")):
        thread.start()
        thread.join(0.05)
        order.append("first")
    thread.join()
    assert order == ["first", "second"]
