"""Sandboxes that do not share the host's kernel."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

from specjail._async import AsyncSandbox
from specjail._base import SandboxBase
from specjail._errors import UnavailableError, UsageError
from specjail._sandbox import Sandbox

__all__ = ["AsyncEphemeralMicroVMSandbox", "EphemeralMicroVMSandbox"]


def _attempts() -> dict[str, dict[str, str]]:
    # A monitor is always named, so that no policy file can turn the micro-VM into emulation. Only `auto`
    # remembers that Firecracker does not work, but it yields to this variable.
    monitors = {"Firecracker": "firecracker", "QEMU": "qemu"}
    if not os.environ.get("SPECJAIL_VMM"):
        monitors = {"A micro-VM": "auto"}
    ways = {name: {"sandbox": "microvm", "vmm": vmm} for name, vmm in monitors.items()}
    return {**ways, "gVisor": {"sandbox": "gvisor"}}


class _OwnKernel(SandboxBase):
    def _ways_to_open(self) -> Iterator[dict[str, Any]]:
        chosen: Any = self._open_params["options"]
        if "sandbox" in chosen or "vmm" in chosen:
            raise UsageError(f"{type(self).__name__} chooses its own back end; Sandbox takes any")
        for options in _attempts().values():
            yield {**self._open_params, "options": {**chosen, **options}, "empty_if_refused": True}

    def _explain(self, failures: list[UnavailableError]) -> UnavailableError:
        causes: dict[str, list[str]] = {}
        for name, failure in zip(_attempts(), failures):
            causes.setdefault(str(failure), []).append(name)
        if len(causes) == 1:  # Then it is not about a back end.
            return failures[0]
        return UnavailableError(
            "neither a micro-VM nor gVisor works here. Install runsc 20240729 or later for gVisor; or, "
            "on a machine with KVM, install firecracker or QEMU and run 'specjail setup microvm'."
            + "".join(f"\n  {' and '.join(names)}: {cause}" for cause, names in causes.items())
        )


class EphemeralMicroVMSandbox(_OwnKernel, Sandbox):
    """A hardware micro-VM if one works, else gVisor, else UnavailableError. `sandbox` says which it is.

    Where the current directory cannot be a workspace, as the home and / cannot, it gets an empty one.
    """


class AsyncEphemeralMicroVMSandbox(_OwnKernel, AsyncSandbox):
    """`EphemeralMicroVMSandbox` for asyncio."""
