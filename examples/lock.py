"""The lock is held for as long as the response is open."""

import json
import os
from urllib.error import HTTPError
from urllib.request import urlopen

tenure = os.environ.get("TENURE_URL", "http://localhost:4040")
try:
    with urlopen(f"{tenure}/locks/migrate", data=b"hold=true") as lock:
        print("migrating with token", lock.headers["Tenure-Token"])
except HTTPError as refusal:
    if refusal.code != 409:
        raise
    print(json.load(refusal)["holder"], "has it")
