"""The settings under which a PyTorch peer is timed."""

import dataclasses

import torch


@dataclasses.dataclass(frozen=True)
class Tuning:
    """The default is plain eager float32.

    Attributes:
        tuned: Use the channels-last layout and fused Adam.
        compiled: Use `torch.compile` and bfloat16.
    """

    device: str = "cpu"
    tuned: bool = False
    compiled: bool = False

    def prepare(self, value):
        """Moves a module or a tensor to the device, in the memory layout of this tuning."""
        value = value.to(self.device)
        if not self.tuned:
            return value
        if isinstance(value, torch.Tensor):
            return value.to(memory_format=torch.channels_last) if value.ndim == 4 else value
        for parameter in value.parameters():
            parameter.data = self.prepare(parameter.data)
        return value

    def compile(self, function):
        if not self.compiled:
            return function
        autocast = torch.autocast(self.device, torch.bfloat16, cache_enabled=False)
        return autocast(torch.compile(function, dynamic=False))

    def create_adam(self, network, *arguments, kind=torch.optim.Adam):
        options = {"fused": True, "capturable": self.device == "cuda"} if self.tuned else {}
        return kind(network.parameters(), *arguments, **options)


def apply_loss(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
