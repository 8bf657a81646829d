"""A Temporal worker for peers.py. It prints the scheduled time and the arrival of each run."""

import asyncio
import sys
import time
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.common import RetryPolicy
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

QUEUE = "bench"
# How long a silent worker keeps its run, and the pause before a retry. Tenure's job has the same.
LEASE_SECONDS, RETRY_SECONDS = 5, 0.5


@activity.defn
async def work(is_endless: bool) -> None:
    # A schedule adds a dash and the time to the workflow's id.
    scheduled = str(activity.info().workflow_id).partition("-")[2]
    print("run", scheduled, time.time(), flush=True)
    while is_endless:
        activity.heartbeat()
        await asyncio.sleep(LEASE_SECONDS / 5)


@workflow.defn
class Job:
    @workflow.run
    async def run(self, is_endless: bool) -> None:
        await workflow.execute_activity(
            work,
            is_endless,
            start_to_close_timeout=timedelta(hours=1),
            heartbeat_timeout=timedelta(seconds=LEASE_SECONDS),
            retry_policy=RetryPolicy(initial_interval=timedelta(seconds=RETRY_SECONDS), backoff_coefficient=1),
        )


async def main(address: str) -> None:
    client = await Client.connect(address)
    # The sandbox would import this file again for each run.
    runner = UnsandboxedWorkflowRunner()
    await Worker(client, task_queue=QUEUE, workflows=[Job], activities=[work], workflow_runner=runner).run()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
