"""scanforge and its peers, behind one interface."""

from __future__ import annotations

import importlib
import importlib.util
from typing import NamedTuple

from scanforge._bench.contenders.base import Contender
from scanforge._bench.devices.base import Device


class Peer(NamedTuple):
    title: str
    package: str
    devices: tuple[str, ...]
    # In the module `<package>_peers`, which is imported only when it is needed.
    class_name: str


PEERS = {
    "numpy": Peer("NumPy", "numpy", ("cpu",), "NumPy"),
    "torch": Peer("PyTorch", "torch", ("cpu", "cuda"), "Torch"),
    "torch.compile": Peer("torch.compile", "torch", ("cuda",), "TorchCompile"),
    "jax": Peer("JAX", "jax", ("cpu", "cuda"), "Jax"),
    "jax.lax.scan": Peer("jax.lax.scan", "jax", ("cpu", "cuda"), "JaxLoop"),
    "scipy": Peer("SciPy", "scipy", ("cpu",), "SciPy"),
    "accelerated-scan": Peer("accelerated-scan", "accelerated_scan", ("cuda",), "AcceleratedScan"),
    "cupy": Peer("CuPy", "cupy", ("cuda",), "CuPy"),
    "cub": Peer("CUB", "cupy", ("cuda",), "Cub"),
    "paddle": Peer("Paddle", "paddle", ("cpu",), "Paddle"),
    "linear_recurrence": Peer("linear_recurrence", "torch", ("cpu", "cuda"), "LinearRecurrence"),
    "mamba-ssm": Peer("mamba-ssm", "mamba_ssm", ("cuda",), "MambaSsm"),
    "fla": Peer("flash-linear-attention", "fla", ("cuda",), "Fla"),
}
# scanforge on a peer's own arrays: its name in the results, and its class beside the peer's.
GUESTS = {
    "torch": ("scanforge on tensors", "ScanforgeOnTensors"),
    "jax": ("scanforge on JAX", "ScanforgeOnJax"),
    "cupy": ("scanforge on CuPy", "ScanforgeOnCuPy"),
    "paddle": ("scanforge on Paddle", "ScanforgeOnPaddle"),
}


def is_installed(package: str) -> bool:
    return importlib.util.find_spec(package) is not None


def installed_peers(device: str) -> list[str]:
    return [
        name
        for name, peer in PEERS.items()
        if device in peer.devices and is_installed(peer.package)
    ]


def load_contender(name: str, device: Device) -> Contender:
    """A peer, or a guest."""
    guests = {guest: (PEERS[host].package, kind) for host, (guest, kind) in GUESTS.items()}
    package, kind = guests.get(name) or (PEERS[name].package, PEERS[name].class_name)
    module = importlib.import_module(f"{__name__}.{package}_peers")
    contender: Contender = getattr(module, kind)(device)
    return contender
