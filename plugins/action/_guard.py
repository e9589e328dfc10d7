"""Holds a run back from taking a model's last healthy host: for a while, if another run is the cause, or for good."""

from __future__ import annotations

import random
import time
from collections.abc import Mapping
from typing import TypedDict

from ..module_utils._base.errors import OperatorError
from ..module_utils._base.reservation import describe
from ..module_utils._contracts.deployment import Watch
from ..module_utils._contracts.gateway import ServingAnswer
from ..module_utils._contracts.record import Holder
from ..plugin_utils._base.action import HAS_PYDANTIC, Action, say

if HAS_PYDANTIC:
    from ..plugin_utils._fleet.guard import awaited_runs

LONGEST_WAIT_SECONDS = 3600


class Arguments(TypedDict):
    watch: Watch
    # That of a host that was unreachable, or failed, has none of its keys.
    answers: dict[str, ServingAnswer]
    # For each leaving host, under "other": the run that had reserved it first.
    reserved: dict[str, dict[str, Holder | None]]


class ActionModule(Action[Arguments]):
    _requires_connection = False

    def act(self, args: Arguments) -> Mapping[str, object]:
        """A refusal is a result, so that the hosts are released before the run fails."""
        answers = {host: answer for host, answer in args["answers"].items() if "own" in answer}
        taken = {host: other for host, result in args["reserved"].items() if (other := result.get("other"))}
        try:
            awaited = awaited_runs(args["watch"], answers, self.holder()["run"], taken)
            pause = self._pause(list(args["watch"]["leaving"]), awaited) if awaited else 0
        except OperatorError as error:
            return {"may_go": False, "refusal": error.text, "pause": 0, "measured": []}
        may_go = not awaited or self._task.check_mode
        measured = [host for host, holder in awaited.items() if holder["ends"]]
        return {"may_go": may_go, "refusal": None, "pause": pause, "measured": measured}

    def _pause(self, leaving: list[str], awaited: Mapping[str, Holder]) -> int:
        """It grows, since each try nests the tasks deeper; and varies, so that two runs do not keep meeting."""
        waited = time.time() - self.cache.get(["waiting", leaving], time.time)
        reasons = "; and ".join(f"{host} is reserved by {describe(holder)}" for host, holder in awaited.items())
        if waited > LONGEST_WAIT_SECONDS:
            raise OperatorError(f"{', '.join(leaving)} has waited for an hour, because {reasons}. Run again later.")
        say(f"  {', '.join(leaving)} [{waited:.0f} s] waiting, because {reasons}")
        return round(min(max(4, waited / 3), 240) * random.uniform(0.25, 1.75))
