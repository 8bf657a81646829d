"""Shares tenants among the pods. Start it beside each agent: every tenant is synced by one process at a time."""

import tenure

COUNT = 4
TENANTS = ["alder", "birch", "cedar", "elm", "fir", "hazel"]


@tenure.shards("tenants", count=COUNT)
def sync(shard: tenure.Shard) -> None:
    while True:
        for tenant in TENANTS:
            if tenure.shard_of(tenant, COUNT) == shard.number:
                shard.check()
                # With its newline in one write, as each shard has its own thread.
                print(f"syncing {tenant} with token {shard.token}\n", end="", flush=True)
        shard.sleep("1s")


if __name__ == "__main__":
    tenure.serve()
