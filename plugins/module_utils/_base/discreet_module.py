"""A module whose no_log maps stay out of logs and answers, without garbling the rest of the output."""

from __future__ import annotations

from ansible.module_utils.basic import AnsibleModule

from .._contracts.raw import RawJson
from .secrets import credentials_in


class DiscreetModule(AnsibleModule):
    """Ansible blanks every value of a no_log map wherever it shows, and a proxy setting may be as short as "1".

    From ansible-core 2.22 it does so in all the rest of the run, and a value cannot be taken back. So Ansible is shown
    only the credentials of each such map.
    """

    params: RawJson

    def _load_params(self) -> None:
        super()._load_params()
        private = (name for name, spec in self.argument_spec.items() if spec.get("no_log"))
        self._withheld = {name: self.params[name] for name in private if isinstance(self.params.get(name), dict)}
        self.params.update({name: {"masked": list(credentials_in(value))} for name, value in self._withheld.items()})

    def take_private_options(self) -> RawJson:
        """Move the no_log options out of the parameters that the module echoes."""
        private = {name: self.params.pop(name) for name, spec in self.argument_spec.items() if spec.get("no_log")}
        return {**private, **self._withheld}
