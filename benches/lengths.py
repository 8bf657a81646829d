"""How long a part runs. The defaults keep the whole of `make bench` short."""

import os


def setting(name: str, default: int) -> int:
    """A length or a count, which a variable of that name overrides."""
    return int(os.environ.get(name, default))
