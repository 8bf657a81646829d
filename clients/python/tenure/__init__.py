"""Locks, claims, leadership, jobs and shards from the Tenure agent in this pod.

The agent is at TENURE_URL, by default http://localhost:4040. A request that it refuses as wrong raises ValueError.
"""

from ._claims import Claim, once
from ._holds import Hold
from ._jobs import Run, job
from ._leading import is_leader, while_leading
from ._locks import Lock, async_lock, lock
from ._shards import Shard, shard_of, shards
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
    "Shard",
    "Taken",
    "Unavailable",
    "async_lock",
    "is_leader",
    "job",
    "lock",
    "once",
    "serve",
    "shard_of",
    "shards",
    "start",
    "stop",
    "while_leading",
]
