"""Locks, claims, leadership and jobs from the Tenure agent in this pod.

The agent is at TENURE_URL, by default http://localhost:4040. A request that it refuses as wrong raises ValueError.
"""

from ._claims import Claim, once
from ._holds import Hold
from ._jobs import Run, job
from ._leading import is_leader, while_leading
from ._locks import Lock, async_lock, lock
from ._times import Duration
from ._workers import serve, start, stop
from .errors import Error, Lost, Taken, Unavailable

__all__ = [
    "Claim",
    "Duration",
    "Error",
    "Hold",
    "Lock",
    "Lost",
    "Run",
    "Taken",
    "Unavailable",
    "async_lock",
    "is_leader",
    "job",
    "lock",
    "once",
    "serve",
    "start",
    "stop",
    "while_leading",
]
