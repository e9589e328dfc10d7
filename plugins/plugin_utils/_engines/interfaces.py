"""How to talk to a planned service, for code that must not know which engine runs it."""

from __future__ import annotations

from ...module_utils._contracts.interface import Api, Interface
from ...module_utils._contracts.plan import Service
from .registry import engine_of, find_engine


def service_interface(service: Service) -> Interface:
    """A plan that release 0.1.0 stored has none, so its engine is asked."""
    return service.get("interface") or engine_of(service).interface(service["api"])


def default_interface(api: Api) -> Interface:
    """For where no plan is at hand, as in a fleet gateway's record of its hosts."""
    return find_engine().interface(api)


def default_routes(api: Api) -> list[str]:
    return default_interface(api)["routes"]
