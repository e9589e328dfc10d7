"""Gathers every host's ranking of vllm_candidates: prints the table, and writes the reports."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypedDict

from ..module_utils._base.system import to_json
from ..module_utils._contracts.reports import CANDIDATES_FORMAT_VERSION, CandidatesFile, Ranking
from ..plugin_utils._base.action import HAS_PYDANTIC, Action, say

if HAS_PYDANTIC:
    from ..plugin_utils._reports.candidates import ranking_page, ranking_text
    from ..plugin_utils._reports.output import write_reports


class Arguments(TypedDict):
    # By host. One without candidates has no ranking.
    results: dict[str, dict[str, Ranking]]
    folder: str


class ActionModule(Action[Arguments]):
    _requires_connection = False

    def act(self, args: Arguments) -> Mapping[str, object]:
        kinds: dict[str, Ranking] = {}
        for ranking in (result["ranking"] for result in args["results"].values() if "ranking" in result):
            alike = repr([ranking["hardware"], ranking["candidates"]])
            kinds.setdefault(alike, {**ranking, "hosts": []})["hosts"] += ranking["hosts"]
        if rankings := list(kinds.values()):
            say(f"\n{ranking_text(rankings)}")
        if rankings and args["folder"]:
            document = CandidatesFile(format_version=CANDIDATES_FORMAT_VERSION, rankings=rankings)
            files = {"candidates.html": ranking_page(rankings), "candidates.json": to_json(document)}
            say(f"\n{write_reports(args['folder'], files)}")
        return {}
