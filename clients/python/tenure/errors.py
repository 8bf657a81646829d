"""What the calls raise."""


class Error(Exception):
    """The base of this module's exceptions."""


class Taken(Error):
    """Another caller has the lock. `holder` names its agent."""

    holder: str | None = None


class Unavailable(Error):
    """Nobody can tell, as the agent or Redis is away. `reason` is the agent's, if it gave one."""

    reason: str | None = None


class Lost(Error):
    """The lock, the run, the shard or the leadership is no longer held, so the work must stop."""


class _NoAnswer(Unavailable):
    """It is worth asking again."""
