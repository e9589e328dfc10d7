"""The engines that the collection can deploy."""

from __future__ import annotations

from ...module_utils._contracts.install import Overlay
from ...module_utils._contracts.plan import Service
from .._base.refusal import Refusal, did_you_mean
from .._settings.service import DEFAULT_ENGINE
from .hosting import Deployable
from .llamacpp.engine import Llamacpp
from .ovms import migration as from_ovms
from .ovms.engine import Ovms
from .sglang.engine import Sglang
from .tgi import migration as from_tgi
from .vllm.arguments import migration as from_vllm
from .vllm.engine import Vllm

_VLLM = Vllm(engine_for_gguf=Llamacpp.name)
_ALL: list[Deployable] = [_VLLM, Sglang(base=_VLLM), Ovms(base=_VLLM), Llamacpp(base=_VLLM)]
ENGINES = {engine.name: engine for engine in _ALL}
# Those whose own launch commands can be migrated.
DIALECTS = (from_vllm.DIALECT, from_tgi.DIALECT, from_ovms.DIALECT)


def find_engine(name: str = DEFAULT_ENGINE) -> Deployable:
    if name not in ENGINES:
        text = f"vllm_engine is {name!r:.60}, and there is no engine of that name. {did_you_mean(name, ENGINES)}"
        raise Refusal("invalid_setting", text, [{"engine": DEFAULT_ENGINE}])
    return ENGINES[name]


def engine_of(service: Service) -> Deployable:
    return find_engine(service["engine"])


def overlay_of(service: Service) -> Overlay:
    return engine_of(service).overlay("disk_cache" in service["instances"][0], service["dtype"])
