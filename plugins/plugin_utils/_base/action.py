"""What the action plugins share: plain arguments, one-line errors, and long steps that show they are alive."""

from __future__ import annotations

import os
import socket
import time
import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Generic, TypeVar

from ansible import constants, context
from ansible.errors import AnsibleError
from ansible.plugins.action import ActionBase
from ansible.plugins.loader import lookup_loader
from ansible.utils.display import Display

from ...module_utils._base.errors import OperatorError
from ...module_utils._contracts.raw import RawJson
from ...module_utils._contracts.record import Holder
from .controller import HAS_PYDANTIC, native, pydantic_problem
from .refusal import Refusal
from .run_cache import RunCache

__all__ = ["HAS_PYDANTIC", "Action", "native", "say"]


def say(text: str) -> None:
    # A machine-readable callback owns standard output.
    Display().display(text, stderr="json" in constants.DEFAULT_STDOUT_CALLBACK)


Arguments = TypeVar("Arguments")


class Action(ActionBase, Generic[Arguments]):
    """``Arguments`` is a TypedDict of what the action's task passes to it."""

    task_vars: RawJson

    def run(self, tmp: None = None, task_vars: RawJson | None = None) -> RawJson:
        super().run(tmp, task_vars)
        self.task_vars = task_vars or {}
        if not HAS_PYDANTIC:
            return {"failed": True, "msg": pydantic_problem()}
        try:
            return {"changed": False, **self.act(self._arguments())}
        except OperatorError as error:
            return {"failed": True, "msg": f"{self.host}: {error.text}", **error.details}
        finally:
            self._remove_tmp_path(self._connection._shell.tmpdir)

    def _arguments(self) -> Arguments:
        args: Arguments = native(dict(self._task.args))
        # Before 2.19, Ansible passes a map on as text, and reads it back only if it holds plain values.
        variables = self._task.args.get("variables", {})
        if isinstance(variables, str):
            raise OperatorError("A vllm_ variable holds a date, or another value that is not plain. Put it in quotes.")
        for name, value in variables.items():
            if isinstance(value, str) and value.startswith(("{", "[")) and "datetime.date" in value:
                raise OperatorError(f"vllm_{name} holds a date. Put it in quotes.")
        return args

    def act(self, args: Arguments) -> Mapping[str, object]:
        raise NotImplementedError

    @property
    def host(self) -> str:
        return str(native(self._task.delegate_to or self.task_vars.get("inventory_hostname")))

    @property
    def address(self) -> str:
        return str(native(self._templar.template(self.task_vars.get("ansible_host") or self.host)))

    @property
    def cache(self) -> RunCache:
        # Ansible makes this folder for the run, and deletes it afterwards.
        return RunCache(constants.DEFAULT_LOCAL_TMP)

    def hosts_matching(self, pattern: str) -> list[str]:
        """In the whole inventory, whatever --limit says."""
        lookup = lookup_loader.get("ansible.builtin.inventory_hostnames", loader=self._loader, templar=self._templar)
        return list(native(lookup.run([pattern], {"groups": self.task_vars["groups"]})))

    def variables_of(self, host: str, names: Iterable[str]) -> RawJson:
        """Those of another host's, less vllm_. There are none if they depend on what only a play gives it."""
        own = self.task_vars["hostvars"][host]
        try:
            return {name: native(own.get(f"vllm_{name}")) for name in names}
        except AnsibleError:
            return {}

    def find_file(self, name: str) -> Path:
        """A file on the controller: absolute, or beside the inventory, the playbook or the working directory.

        One that does not exist yet belongs beside the inventory.
        """
        folders = [self.task_vars.get("inventory_dir"), self.task_vars.get("playbook_dir"), Path.cwd()]
        places = [
            Path(folder, inner, Path(name).expanduser()) for folder in folders if folder for inner in ("", "files")
        ]
        return next((path for path in places if path.exists()), Path(folders[0] or Path.cwd(), Path(name).expanduser()))

    def optional_file(self, name: object) -> Path | None:
        return self.find_file(str(name)) if name else None

    def task_file(self, variable: str, name: str | None) -> str | None:
        """The path of an operator's tasks. They are read now, so that a mistake shows before a host is taken out."""
        path = self.optional_file(name)
        if path is None:
            return None
        if not path.is_file():
            raise Refusal("invalid_setting", f"{variable} is {name}, but {path} does not exist. Name a task file.")
        try:
            tasks = self._loader.load_from_file(str(path))
        except AnsibleError:
            tasks = "unreadable"
        if tasks is not None and not (isinstance(tasks, list) and all(_is_task(task) for task in tasks)):
            raise Refusal("invalid_setting", f"{variable} names {path}, which is not a YAML list of tasks. Correct it.")
        return str(path)

    def claims(self, work: list[object]) -> bool:
        """True for the first host of this run that asks."""
        return bool(self.cache.get(["claim", *work], lambda: self.host) == self.host)

    def warn(self, notes: list[str], host: str | None = None) -> None:
        for note in notes:
            Display().warning(f"{host or self.host}: {note}")

    def report(self, progress: str) -> None:
        say(f"  {self.host} {progress}")

    def call(self, module: str, args: Mapping[str, object]) -> RawJson:
        result: RawJson = self._execute_module(f"cpuserve.llm.{module}", dict(args), task_vars=self.task_vars)
        return result

    def holder(self, seconds: float | None = None) -> Holder:
        """This run, as a host names it to others. Only a measurement gives ``seconds``."""
        run, since = self.cache.get(["run"], lambda: (uuid.uuid4().hex, int(time.time())))
        return {
            "run": run,
            "playbook": Path(context.CLIARGS.get("args", ["a playbook"])[0]).name,
            "by": f"{os.environ.get('USER', os.getuid())}@{socket.gethostname()}",
            "since": since,
            "ends": None if seconds is None else int(time.time() + seconds),
        }

    def run_job(
        self,
        module: str,
        args: Mapping[str, object],
        once: Mapping[str, object] | None = None,
        seconds: float | None = None,
    ) -> RawJson:
        """Run a module that answers in slices, and print a line for each. ``once`` is too large to send each time."""
        started = time.monotonic()
        args = {**args, "job": uuid.uuid4().hex, "holder": self.holder(seconds)}
        while "pending" in (result := self.call(module, {**args, **(once or {})})):
            self.report(f"[{time.monotonic() - started:.0f} s] {result['pending']}")
            args["job_started"], once = True, None
        self.warn(result.pop("notes", []))
        tail = [*result.get("output", []), *result.get("journal", [])]
        if result.get("failed") and tail:
            say("\n".join(f"  {self.host} | {line}" for line in tail))
        return result


def _is_task(entry: object) -> bool:
    return isinstance(entry, dict) and "hosts" not in entry
