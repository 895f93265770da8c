"""Finds the address in a client's options, however that client spells it."""

import re

from victor.providers.base import Options

_ADDRESS = re.compile(
    r"(^url|base_url|api_base|api_url|server_url|endpoint|endpoint_url|host|client_options)$"
)


def addresses_in(options: Options) -> list[str]:
    found = []
    for name, value in options.items():
        if isinstance(value, dict):
            found += addresses_in({k: v for k, v in value.items() if isinstance(k, str)})
        elif value and _ADDRESS.search(name):
            found.append(str(value))
    return found
