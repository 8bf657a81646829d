"""A CronJob on the tests' kubelet: how late its container starts, and how soon one that dies is followed."""

import time
from typing import Any

from lengths import setting
from measure import report_times
from support.cluster import Namespace, soon

TICKS, AT_ONCE, KILLS = setting("CRONJOB_TICKS", 1), setting("CRONJOB_AT_ONCE", 100), setting("CRONJOB_KILLS", 1)
# To create the CronJobs before their time.
LEAD_SECONDS = 8
# BusyBox's date has only seconds.
SAY = "echo %s $(cut -d' ' -f1 /proc/uptime)"


def job(label: str, script: str, restart_policy: str = "Never") -> dict[str, Any]:
    container = {"name": "work", "image": "localhost/app:dev", "command": ["sh", "-c", script]}
    spec = {"containers": [container], "restartPolicy": restart_policy, "terminationGracePeriodSeconds": 0}
    return {"template": {"metadata": {"labels": {"trial": label}}, "spec": spec}}


def times_said(shop: Namespace, label: str, word: str, *flags: str) -> list[float]:
    """As times of day."""
    booted = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
    lines = shop.attempt("logs", f"--selector=trial={label}", "--ignore-errors", *flags).stdout.splitlines()
    return [booted + float(line.split()[1]) for line in lines if line.startswith(f"{word} ")]


def lateness(shop: Namespace, count: int) -> list[float]:
    due = int((time.time() + LEAD_SECONDS) // 60 + 1) * 60
    label = f"due-{due}"
    spec = {"schedule": f"{due // 60 % 60} * * * *", "timeZone": "Etc/UTC"}
    spec_with_job = spec | {"jobTemplate": {"spec": job(label, SAY % "started")}}
    cron_job = {"apiVersion": "batch/v1", "kind": "CronJob", "spec": spec_with_job}
    shop.apply(*(cron_job | {"metadata": {"name": f"{label}-{n}"}} for n in range(count)))
    time.sleep(max(0, due - time.time()))

    def have_ended() -> bool:
        time.sleep(3)  # kubectl takes CPU from what is timed
        ended = shop.kubectl("get", "pods", f"-ltrial={label}", "--field-selector=status.phase=Succeeded", "-oname")
        return len(ended.split()) == count

    soon("the Jobs", have_ended)
    return [started - due for started in times_said(shop, label, "started")]


def recovery(shop: Namespace, restart_policy: str) -> float:
    """A container's first process can't be killed from inside, so it exits as a killed one does, and says when."""
    label = f"kill-{time.time_ns()}"
    spec = job(label, f"{SAY % 'started'}; sleep 3; {SAY % 'died'}; exit 137", restart_policy)
    shop.apply({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": label}, "spec": spec})

    def gap() -> float | None:
        time.sleep(1)
        deaths = times_said(shop, label, "died") or times_said(shop, label, "died", "--previous")
        later = [at - min(deaths) for at in times_said(shop, label, "started") if deaths and at > min(deaths)]
        return min(later, default=None)

    took = soon("the next attempt", gap)
    shop.kubectl("delete", "job", label)
    return took


def every_part() -> None:
    shop = Namespace("cronjobs")
    shop.kubectl("create", "namespace", shop.name)
    for policy in ["OnFailure", "Never"]:
        report_times(f"Work killed: a Job with restartPolicy {policy}", [recovery(shop, policy) for _ in range(KILLS)])
    report_times("Lateness, 1 at once: a CronJob", [late for _ in range(TICKS) for late in lateness(shop, 1)])
    report_times(f"Lateness, {AT_ONCE} at once: CronJobs", lateness(shop, AT_ONCE))
