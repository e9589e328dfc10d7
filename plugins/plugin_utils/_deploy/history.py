"""What the hosts' surveys say together, which the plan of a single host may depend on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from ...module_utils._contracts.record import Record
from ...module_utils._service.models import models_in


def commonest_revisions(records: Iterable[Record | None]) -> dict[str, str]:
    """Hub model -> the revision that most of the fleet serves, which a new host then takes too."""
    models = (model for record in records if record for _folder, model in models_in(record))
    counts = Counter((model["name"], model["revision"]) for model in models if model["revision"])
    # Later entries win. Of revisions that are equally common, that is the first by name.
    ranked = sorted(sorted(counts, reverse=True), key=counts.__getitem__)
    return {name: revision for name, revision in ranked if revision}
