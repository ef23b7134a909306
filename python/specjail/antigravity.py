"""Tool hooks and a jailed run-command tool for Antigravity's Python SDK.

    jail = Jail("/srv/app", ["--net", "npm"], other_tools=["get_weather"])
    config = LocalAgentConfig(
        hooks=[jail.hook(), jail.after_hook()], tools=[jail.tool(), get_weather], workspaces=[jail.workspace]
    )

The hook judges the file and fetch tools. It denies the built-in `run_command` and names the jailed tool,
since some versions of the SDK ignore changed arguments. That tool returns the exit status, and the first and
last 16 KiB of output. If specjail fails or takes more than 30 s to decide, the call is denied. This follows
the SDK's published source, and has not been run with Antigravity itself.

All leave the judging to `specjail hook antigravity`. Only the methods that make hooks import the SDK.
"""

from __future__ import annotations

import asyncio
import contextlib
import importlib
import json
import os
import signal
import uuid
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from specjail._errors import SpecjailError, UnavailableError, UsageError
from specjail._executable import find_executable

__all__ = ["Decision", "Jail"]

TOOL_NAME = "run_jailed_command"
HOOK_SECONDS = 30
GRACE_SECONDS = 10
MAX_OUTPUT = 32 * 1024

# The SDK's name for a tool -> the hook's name, and its argument with the path or URL.
_GATED = {
    "view_file": ("view_file", "AbsolutePath"),
    "list_directory": ("list_dir", "DirectoryPath"),
    "find_file": ("find_by_name", "SearchDirectory"),
    "search_directory": ("grep_search", "SearchPath"),
    "create_file": ("write_to_file", "TargetFile"),
    "edit_file": ("replace_file_content", "TargetFile"),
    "multi_replace_file_content": ("multi_replace_file_content", "TargetFile"),
    "generate_image": ("generate_image", "ImagePaths"),
    "read_url_content": ("read_url_content", "Url"),
}
_GATED.update({name: (name, key) for name, key in list(_GATED.values())})
# Depending on its version, the SDK passes the model's own arguments on, or has these in their place.
_PLACES = {"file_path", "directory_path", "dir_path", "path", "url", "image_paths"}
_TEXTS = {"write_to_file": "CodeContent", "replace_file_content": "ReplacementContent"}
_EDITS = {*_TEXTS, "multi_replace_file_content"}
_HARMLESS = {TOOL_NAME, "ask_question", "finish", "search_web", "start_subagent", "invoke_subagent"}


@dataclass(frozen=True)
class Decision:
    """The fields of the SDK's `HookResult`."""

    allow: bool
    message: str = ""


class Jail:
    """One conversation's sandbox. `flags` are options of `specjail run`, such as `["--net", "npm"]`.

    `other_tools` names your own tools, and MCP tools as `SERVER/NAME`, which run unjudged; any other unknown
    tool is denied. `approve` is an async function that is given the command and the policy's question, if it
    has one. Without it, the answer is no.
    """

    def __init__(
        self,
        workspace: str | os.PathLike[str],
        flags: Iterable[str] = (),
        *,
        other_tools: Iterable[str] = (),
        approve: Callable[[str, str], Awaitable[bool]] | None = None,
    ) -> None:
        if isinstance(flags, str) or isinstance(other_tools, str):
            raise UsageError("flags and other_tools are lists of words, not one string")
        self.workspace = os.path.realpath(workspace)
        if not os.path.isdir(self.workspace):
            raise UsageError(f"the workspace {self.workspace!r} is not a directory")
        # With --sdk the hook rewrites and asks, since run() does both itself.
        self._hook = [find_executable(), "hook", "antigravity", "--sdk", "-w", self.workspace, *flags]
        self._other_tools = frozenset(other_tools)
        self._approve = approve
        self._conversation = str(uuid.uuid4())

    def hook(self) -> Any:
        """For the agent's `hooks`."""
        sdk, result = _import_sdk("hooks.hooks"), _import_sdk("types").HookResult

        async def specjail_gate(call: Any) -> Any:
            decision = await self.decide(call)
            return result(allow=decision.allow, message=decision.message)

        return sdk.pre_tool_call_decide(specjail_gate)

    def after_hook(self) -> Any:
        """For the agent's `hooks` too. It puts a file tool's edit into the history."""

        async def specjail_record(result: Any) -> None:
            await self.record(result)

        return _import_sdk("hooks.hooks").post_tool_call(specjail_record)

    def tool(self) -> Callable[..., Awaitable[str]]:
        """For the agent's `tools`. The SDK shows the model this function's name, signature and docstring."""

        async def run_jailed_command(command: str, directory: str = "") -> str:
            """Runs a shell command in a sandbox, and returns its output and exit status.

            Its changes to the workspace are applied when it ends.

            Args:
                command: The shell text.
                directory: Where it starts, inside the workspace. The default is the top of the workspace.
            """
            return await self.run(command, directory)

        return run_jailed_command

    async def decide(self, call: Any) -> Decision:
        """Judges the SDK's `ToolCall`. Whatever goes wrong is a denial."""
        try:
            return await self._decide(call)
        except Exception as error:
            return Decision(False, f"specjail cannot judge this call: {error}. Tell the user.")

    async def _decide(self, call: Any) -> Decision:
        name, server = getattr(call.name, "value", call.name), getattr(call, "server_name", None)
        # Some versions of the SDK drop a hook's changed arguments without a word, so none are made.
        if name == "run_command" and not server:
            return Decision(False, f"specjail: run_command is not sandboxed. Call {TOOL_NAME} instead.")
        if server or name not in _GATED:
            known = f"{server}/{name}" if server else name
            if known in self._other_tools or known in _HARMLESS:
                return Decision(True)
            return Decision(False, f"specjail does not know {known}. Ask the user to add it to other_tools.")
        tool, key = _GATED[name]
        answer = await self._ask(tool, _translate(tool, key, call.args), getattr(call, "id", None))
        return Decision(answer["decision"] == "allow", str(answer.get("reason", "")))

    async def record(self, result: Any) -> None:
        """Ends the call that has this `ToolResult`. A failure only leaves its edit out of the history."""
        with contextlib.suppress(Exception):
            if _GATED[getattr(result.name, "value", result.name)][0] in _EDITS:
                error = str(getattr(result, "error", None) or "")
                await self._send({"tool_use_id": getattr(result, "id", None), "error": error}, "--after")

    async def run(self, command: str, directory: str = "") -> str:
        """Runs shell text as a jailed transaction, and returns the text for the model."""
        try:
            start = os.path.realpath(os.path.join(self.workspace, directory))
            if os.path.commonpath([start, self.workspace]) != self.workspace or not os.path.isdir(start):
                raise UsageError(f"{directory!r} is not a directory of the workspace")
            answer = await self._ask("run_command", {"CommandLine": command, "Cwd": start})
            reason = str(answer.get("reason", ""))
            is_asked = answer["decision"] == "ask"
            if is_asked and not (self._approve and await self._approve(command, reason)):
                return f"The command did not run, since the user has not approved it: {reason}"
            if not is_asked and answer["decision"] != "allow":
                return f"The command did not run: {reason}"
            async with _Child(["/bin/sh", "-c", answer["overwrite"]["CommandLine"]], start) as child:
                return await child.outcome()
        except (SpecjailError, OSError, ValueError, TypeError, KeyError) as error:
            return f"The command did not run, since specjail failed: {error!r}. Tell the user."

    async def _ask(self, tool: str, arguments: Mapping[str, Any], name: str | None = None) -> dict[str, Any]:
        answer = await self._send({"toolCall": {"name": tool, "args": arguments}, "tool_use_id": name})
        if not isinstance(answer, dict) or "decision" not in answer:
            raise SpecjailError("its hook gave no decision")
        return answer

    async def _send(self, event: dict[str, Any], *flags: str) -> Any:
        context = {"conversationId": self._conversation, "workspacePaths": [self.workspace]}
        question = json.dumps(context | event).encode()
        async with _Child([*self._hook, *flags], self.workspace, is_asked=True) as child:
            try:
                out, err = await asyncio.wait_for(child.process.communicate(question), HOOK_SECONDS)
            except asyncio.TimeoutError:
                raise SpecjailError("its hook did not answer in time") from None
        if child.process.returncode != 0:
            cause = (err or out).decode(errors="replace").strip()
            raise SpecjailError(cause or f"its hook ended with status {child.process.returncode}")
        return json.loads(out)


def _import_sdk(name: str) -> Any:
    try:
        return importlib.import_module(f"google.antigravity.{name}")
    except ImportError as error:
        raise UnavailableError(f"Antigravity's SDK cannot be imported: {error}") from error


def _translate(tool: str, key: str, given: Mapping[str, Any]) -> dict[str, Any]:
    arguments = {name: value for name, value in given.items() if name not in _PLACES}
    for name in _PLACES.intersection(given):
        if arguments.setdefault(key, given[name]) != given[name]:
            raise UsageError("it names two places")
    # So that the search for secrets sees the new text, whichever argument has it.
    if tool in _TEXTS and _TEXTS[tool] not in arguments:
        arguments[_TEXTS[tool]] = "\n".join(_strings([v for name, v in arguments.items() if name != key]))
    return arguments


def _strings(value: Any) -> list[str]:
    if isinstance(value, (dict, list)):
        members = value.values() if isinstance(value, dict) else value
        return [text for member in members for text in _strings(member)]
    return [value] if isinstance(value, str) else []


class _Child:
    """A process that does not outlive its block, even if the task is cancelled."""

    process: asyncio.subprocess.Process

    def __init__(self, argv: list[str], directory: str, is_asked: bool = False) -> None:
        self._argv, self._directory, self._is_asked = argv, directory, is_asked

    async def __aenter__(self) -> _Child:
        pipes = asyncio.subprocess
        self.process = await asyncio.create_subprocess_exec(
            *self._argv,
            cwd=self._directory,
            stdin=pipes.PIPE if self._is_asked else pipes.DEVNULL,
            stdout=pipes.PIPE,
            stderr=pipes.PIPE if self._is_asked else pipes.STDOUT,
            start_new_session=True,
        )
        return self

    async def __aexit__(self, *exception: object) -> None:
        for number in signal.SIGTERM, signal.SIGKILL:
            if self.process.returncode is None:
                with contextlib.suppress(ProcessLookupError, asyncio.TimeoutError):
                    os.killpg(self.process.pid, number)
                    await asyncio.wait_for(self.process.communicate(), GRACE_SECONDS)

    async def outcome(self) -> str:
        """Both ends of the output are kept, since specjail's own words come last."""
        assert self.process.stdout
        half, kept, dropped = MAX_OUTPUT // 2, bytearray(), 0
        while chunk := await self.process.stdout.read(MAX_OUTPUT):
            kept += chunk
            excess = max(len(kept) - MAX_OUTPUT, 0)
            del kept[half : half + excess]
            dropped += excess
        if dropped:
            kept[half:half] = f"\n[{dropped} bytes left out]\n".encode()
        text = kept.decode(errors="replace")
        ending = "\n" if text and not text.endswith("\n") else ""
        return f"{text}{ending}Exit status: {await self.process.wait()}"
