"""What the blocking and the asyncio sandbox share: their options, their facts, and their hold on a server."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

from specjail import _requests
from specjail._channel import Channel
from specjail._connection import PROTOCOL, Connection
from specjail._errors import ClosedError, UnavailableError, UsageError
from specjail._requests import Path, Paths
from specjail._results import ExecResult, Layer, layers_of

_Self = TypeVar("_Self", bound="SandboxBase")


class SandboxBase:
    _connection: Connection | None = None
    _info: dict[str, Any] | None = None
    _closed = False
    _existing: str | None = None  # The ID to connect to.

    def __init__(
        self,
        workspace: Path | None = None,
        sandbox: str | None = None,
        *,
        image: str | None = None,
        workspace_at: Path | None = None,
        empty: bool = False,
        memory_mb: int | None = None,
        cpu_limit: float | None = None,
        pids: int | None = None,
        disk_mb: int | None = None,
        timeout_sec: float | None = None,
        allow_network: bool | Iterable[str] = False,
        env: Mapping[str, str] | None = None,
        secrets: str | Iterable[str] = (),
        read: Paths = (),
        write: Paths = (),
        mask: Paths = (),
        policy: Paths = (),
        patch: str | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        """What is left out is as the policy files say, or else as for `specjail run`.

        workspace: by default the enclosing git work tree, or else the current directory.
        sandbox: the back end, which is "process", "gvisor" or "microvm".
        empty: a workspace that is not on the host, and so cannot be committed.
        memory_mb, disk_mb, cpu_limit, pids: for all commands together, in MiB, processors and tasks.
        timeout_sec: for each command.
        allow_network: True for the presets npm, pypi, crates, go, maven and github, or a list of presets and
            hosts. A host without a dot needs its port.
        secrets: each is "NAME@HOST", as for --secret.
        env: variables to set.
        image, workspace_at, read, write, mask, policy, patch: as the options of those names.
        options: any other setting by its policy key, such as {"credentials.logins": ["github"]}.
        """
        if empty and workspace is not None:
            raise UsageError("empty=True leaves the host's files out, so it cannot have a workspace")
        timeout = _requests.milliseconds(timeout_sec)
        named = {
            "sandbox": sandbox,
            "env": _requests.assignments(env),
            "credentials.secrets": [secrets] if isinstance(secrets, str) else list(secrets),
            "workspace.path": None if workspace is None else _requests.path_text(workspace),
            "workspace.at": None if workspace_at is None else _requests.path_text(workspace_at),
            "workspace.empty": empty or None,
            "image": image,
            "changes.patch": patch,
            "filesystem.read": _requests.path_list(read),
            "filesystem.write": _requests.path_list(write),
            "filesystem.mask": _requests.path_list(mask),
            "limits.memory": None if memory_mb is None else f"{memory_mb}M",
            "limits.cpus": cpu_limit,
            "limits.pids": pids,
            "limits.disk": None if disk_mb is None else f"{disk_mb}M",
            "limits.timeout": None if timeout is None else f"{timeout}ms",
            **_requests.network_options(allow_network),
        }
        settings: dict[str, Any] = {key: value for key, value in named.items() if value not in (None, [])}
        for key, value in (options or {}).items():
            if not isinstance(settings.get(key), list):
                settings[key] = value
            elif value is not None:
                settings[key] = [*settings[key], *(value if isinstance(value, (list, tuple)) else [value])]
        self._open_params = {"protocol": PROTOCOL, "options": settings, "policy": _requests.path_list(policy)}
        self._configured()

    def _configured(self) -> None:
        """The last step of the constructor."""

    @classmethod
    def connect(cls: type[_Self], id: str) -> _Self:
        """A sandbox that another process has opened. Closing this object leaves the sandbox running."""
        sandbox = object.__new__(cls)
        sandbox._existing = id
        sandbox._configured()
        return sandbox

    def _ways_to_open(self) -> Iterator[dict[str, Any]]:
        """The parameters of `open`, to be tried in turn."""
        yield self._open_params

    def _explain(self, failures: list[UnavailableError]) -> UnavailableError:
        return failures[0]

    def _exec_result(self, report: dict[str, Any]) -> ExecResult:
        # A result must not keep its sandbox alive.
        connection, sandbox = self._connection, self.id

        def make_patch(state: str) -> dict[str, Any]:
            assert connection
            try:
                return connection.call("patch", {"sandbox": sandbox, "state": state})
            except ClosedError:
                raise ClosedError(
                    "a result's patch is made when it is first read, and the sandbox has been closed; "
                    "read it before that, or give the command patch='all'"
                ) from None

        return ExecResult(report, make_patch)

    def _start(self, channel: Channel, params: dict[str, Any]) -> None:
        channel.connection.request(channel.number, "start", {"sandbox": self.id, **params}, channel.listen)

    @property
    def id(self) -> str:
        """The ID that the command line takes too."""
        return str(self._facts()["id"])

    @property
    def sandbox(self) -> str:
        """The back end: process, gvisor or microvm."""
        return str(self._facts()["sandbox"])

    @property
    def backend(self) -> dict[str, Any] | None:
        """The programs behind gvisor or microvm."""
        return self._facts().get("backend")

    @property
    def workspace(self) -> str:
        return str(self._facts()["workspace"])

    @property
    def workspace_at(self) -> str:
        """Where commands find the workspace."""
        return str(self._facts()["workspace_at"])

    @property
    def layers(self) -> dict[str, Layer]:
        return layers_of(self._facts())

    @property
    def closed(self) -> bool:
        return self._closed

    def __repr__(self) -> str:
        facts = f" {self.id} {self.sandbox}" if self._info else ""
        return f"<{type(self).__name__}{facts}{' closed' if self._closed else ''}>"

    def _facts(self) -> dict[str, Any]:
        if self._info is None:
            raise ClosedError("the sandbox is not open yet; use 'async with', or await it")
        return self._info

    def _link(self) -> Connection:
        if self._closed:
            raise ClosedError("the sandbox is closed")
        if self._connection is None:
            raise ClosedError("the sandbox is not open yet; use 'async with', or await it")
        return self._connection

    def _attach(self, connection: Connection) -> None:
        self._connection, self._holder = connection, object()
        connection.hold(self._holder)
        self._finalizer = weakref.finalize(self, connection.release, self._holder)

    def _opened(self, info: dict[str, Any]) -> None:
        self._info = info
        self._finalizer.detach()
        self._finalizer = weakref.finalize(self, self._link().release, self._holder, info["id"])

    def _sibling(self: _Self, info: dict[str, Any]) -> _Self:
        fork = object.__new__(type(self))
        fork._attach(self._link())
        fork._opened(info)
        return fork

    def _detach(self) -> None:
        self._closed = True
        if self._connection:
            self._finalizer()
