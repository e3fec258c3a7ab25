"""Copies between the host and a simulated device."""

import pytest
import torch

from benchmarks.simulated_gpu import DEVICE, waits_listed
from sgg.transfers import to_device, to_host


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("edit", [lambda sent: sent.clamp_(min=1), lambda sent: sent[:1].add_(1)])
def test_an_edit_in_place_on_the_device_reaches_the_host(mode, edit):
    with mode(), waits_listed():
        sent = to_device(torch.arange(3.0), DEVICE)
        edit(sent)
        assert to_host(sent)[0].tolist() == [1, 1, 2]


def test_an_edit_of_what_was_fetched_leaves_the_devices_values():
    with waits_listed():
        sent = to_device(torch.arange(3.0), DEVICE)
        to_host(sent)[0].zero_()
        assert to_host(sent)[0].tolist() == [0, 1, 2]
