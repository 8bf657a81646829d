"""A Tenure worker for peers.py, which prints what temporal_worker.py does."""

import os
import sys
import time

import tenure


def work(run: tenure.Run) -> None:
    # One write, as each job has a thread.
    os.write(1, f"run {run.scheduled.isoformat()} {time.time()}\n".encode())
    if is_endless:
        time.sleep(3600)


if __name__ == "__main__":
    count, every, lease, is_endless = int(sys.argv[1]), sys.argv[2], sys.argv[3], sys.argv[4] == "True"
    for number in range(count):
        tenure.job(f"job-{number}", every=every, lease=lease, retries=100)(work)
    tenure.serve()
