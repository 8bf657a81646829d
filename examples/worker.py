"""A worker: it defines its job, and one pod's worker gets each run. It needs no endpoint and no scheduler."""

import json
import os
import threading
import time
import urllib.error
import urllib.parse
import urllib.request
from typing import Any

JOB = os.environ.get("TENURE_URL", "http://localhost:4040") + "/jobs/report"
CRON = os.environ.get("REPORT_CRON", "0 3 * * *")
agent = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def post(action: str, **params: object) -> Any:
    """Raises OSError on any answer but a 2xx, or on none."""
    with agent.open(f"{JOB}/{action}", urllib.parse.urlencode(params).encode(), timeout=5) as answer:
        return json.loads(answer.read() or "null")


def keep(token: int, stop: threading.Event) -> None:
    try:
        while True:
            post("renew", token=token)
    except OSError:
        stop.set()


def report(scheduled: str, stop: threading.Event) -> None:
    for page in range(3):
        if stop.is_set():
            raise RuntimeError("stopped")
        print(f"page {page} of the report for {scheduled}", flush=True)


def take_run() -> None:
    if not (run := post("next", cron=CRON, retries=2)):
        return
    stop = threading.Event()
    threading.Thread(target=keep, args=(run["token"], stop), daemon=True).start()
    try:
        report(run["scheduled"], stop)
    except Exception as error:
        post("finish", token=run["token"], outcome="failed", detail=str(error)[:200])
    else:
        post("finish", token=run["token"], outcome="succeeded")


while True:
    try:
        take_run()
    except OSError as error:
        reason = error.read().decode() if isinstance(error, urllib.error.HTTPError) else error
        print(f"the agent says: {reason}", flush=True)
        time.sleep(1)
