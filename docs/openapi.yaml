openapi: 3.1.0
info:
  title: Tenure
  version: 0.1.0
  description: >-
    The app's API. A parameter may also be sent in a URL-encoded form body, or as a member of a JSON object, where null
    counts as absent. http-api.md explains each request.
  license: {name: Apache-2.0, identifier: Apache-2.0}
servers:
  - url: http://localhost:4040
paths:
  /leader:
    get:
      summary: Whether this pod leads
      parameters: [{$ref: "#/components/parameters/wait"}]
      responses:
        "200": {$ref: "#/components/responses/Leadership"}
        "400": {$ref: "#/components/responses/Problem"}
        "503": {$ref: "#/components/responses/Leadership"}
  /leader/resign:
    post:
      summary: Hand over
      responses:
        "200": {$ref: "#/components/responses/Leadership"}
        "403": {$ref: "#/components/responses/Problem"}
        "409": {$ref: "#/components/responses/Taken"}
  /leader/transfer:
    post:
      summary: Choose the leader
      parameters: [{name: to, in: query, required: true, schema: {type: string}}]
      responses:
        "200":
          description: That agent leads.
          content:
            application/json:
              schema: {type: object, required: [name], additionalProperties: false, properties: {name: {type: string}}}
        "400": {$ref: "#/components/responses/Problem"}
        "409": {$ref: "#/components/responses/Problem"}
        "503": {$ref: "#/components/responses/Problem"}
  /leader/hold:
    post:
      summary: Wait to lead, and delay a handover until the response is closed
      responses:
        "200":
          description: A line at each renewal, and one at the loss.
          content:
            application/x-ndjson: {schema: {$ref: "#/components/schemas/Line"}}
  /status:
    get:
      summary: All that the agent knows
      responses:
        "200":
          description: The fields of /leader, and more.
          content:
            application/json: {schema: {$ref: "#/components/schemas/Status"}}
  /:
    get:
      summary: The leader's name, as the classic elector gives it
      responses:
        "200":
          description: The name is empty if unknown.
          content:
            application/json: {schema: {$ref: "#/components/schemas/Classic"}}
  /sse:
    get:
      summary: The same, at each change
      responses:
        "200":
          description: Unnamed events. The last is repeated after 15 s of quiet.
          content:
            text/event-stream: {schema: {$ref: "#/components/schemas/Classic"}}
  /members:
    get:
      summary: The group's agents
      responses:
        "200":
          description: In order of name.
          content:
            application/json:
              schema:
                type: object
                required: [members]
                additionalProperties: false
                properties:
                  members:
                    type: array
                    items:
                      type: object
                      required: [name, ready, standby, priority, version]
                      additionalProperties: false
                      properties:
                        name: {type: string}
                        ready: {type: boolean}
                        standby: {type: boolean}
                        priority: {type: integer}
                        version: {type: string}
        "503": {$ref: "#/components/responses/Problem"}
  /standby:
    post:
      summary: Put this pod on standby
      responses:
        "200": {$ref: "#/components/responses/Standby"}
    delete:
      summary: End this pod's standby
      responses:
        "200": {$ref: "#/components/responses/Standby"}
  /once/{job}:
    parameters:
      - {name: job, in: path, required: true, schema: {type: string, maxLength: 256}}
      - {$ref: "#/components/parameters/timeout"}
    get:
      summary: A job's live claims
      parameters: [{$ref: "#/components/parameters/count"}, {$ref: "#/components/parameters/cursor"}]
      responses:
        "200":
          description: A page, in order of name.
          content:
            application/json:
              schema:
                type: object
                required: [claims, cursor]
                additionalProperties: false
                properties:
                  cursor: {type: [string, "null"], description: Null on the last page.}
                  claims:
                    type: array
                    items:
                      $ref: "#/components/schemas/Holder"
                      unevaluatedProperties: false
                      oneOf: [{required: [slot]}, {required: [every]}, {required: [key]}]
                      properties:
                        slot: {$ref: "#/components/schemas/Time"}
                        every: {$ref: "#/components/schemas/Duration"}
                        key: {type: string}
        "400": {$ref: "#/components/responses/Problem"}
        "503": {$ref: "#/components/responses/Problem"}
    post:
      summary: Claim a scheduled time, a period or a key
      parameters:
        - {name: cron, in: query, schema: {type: string}}
        - {name: tz, in: query, schema: {type: string, default: UTC}}
        - {name: timeZone, in: query, description: The same as tz., schema: {type: string}}
        - {name: skew, in: query, schema: {$ref: "#/components/schemas/Duration"}}
        - {name: every, in: query, schema: {$ref: "#/components/schemas/Duration"}}
        - {name: key, in: query, schema: {type: string, maxLength: 256}}
        - {name: keep, in: query, schema: {$ref: "#/components/schemas/Duration"}}
        - {name: Idempotency-Key, in: header, schema: {type: string}}
      responses:
        "200":
          description: This caller does the work.
          headers: {Tenure-Token: {schema: {$ref: "#/components/schemas/Token"}}}
          content:
            application/json:
              schema:
                type: object
                required: [token]
                additionalProperties: false
                properties:
                  token: {$ref: "#/components/schemas/Token"}
                  slot: {$ref: "#/components/schemas/Time"}
                  replayed: {const: true, description: An earlier request with this Idempotency-Key was granted it.}
        "400": {$ref: "#/components/responses/Problem"}
        "409": {$ref: "#/components/responses/Taken"}
        "503": {$ref: "#/components/responses/Problem"}
        "507": {$ref: "#/components/responses/Problem"}
    delete:
      summary: Give a claim back
      parameters: [{$ref: "#/components/parameters/token"}]
      responses:
        "204": {description: It can be claimed again.}
        "400": {$ref: "#/components/responses/Problem"}
        "409": {$ref: "#/components/responses/Problem"}
        "503": {$ref: "#/components/responses/Problem"}
  /locks:
    get:
      summary: The group's locks and semaphores that are held
      parameters:
        - {$ref: "#/components/parameters/count"}
        - {$ref: "#/components/parameters/cursor"}
        - {$ref: "#/components/parameters/timeout"}
      responses:
        "200":
          description: A page, in order of name.
          content:
            application/json:
              schema:
                type: object
                required: [locks, cursor]
                additionalProperties: false
                properties:
                  cursor: {type: [string, "null"], description: Null on the last page.}
                  locks:
                    type: array
                    items:
                      type: object
                      required: [name, limit, holders]
                      additionalProperties: false
                      properties:
                        name: {type: string}
                        limit: {$ref: "#/components/schemas/Limit"}
                        holders: {$ref: "#/components/schemas/Holders"}
        "400": {$ref: "#/components/responses/Problem"}
        "503": {$ref: "#/components/responses/Problem"}
  /locks/{name}:
    parameters:
      - {name: name, in: path, required: true, schema: {type: string, maxLength: 256}}
      - {$ref: "#/components/parameters/timeout"}
    post:
      summary: Take a lock, or one of a semaphore's permits
      parameters:
        - {$ref: "#/components/parameters/ttl"}
        - {$ref: "#/components/parameters/wait"}
        - {name: hold, in: query, schema: {type: boolean}}
        - name: lease
          in: query
          description: With hold, how long it lasts while Redis is away. At most 24h, and by default the agent's lease.
          schema: {$ref: "#/components/schemas/Duration"}
        - {name: guarded, in: query, schema: {type: boolean}}
        - {name: limit, in: query, description: How many may hold it at once., schema: {$ref: "#/components/schemas/Limit"}}
      responses:
        "200":
          description: With ttl, the grant. With hold, a line at each renewal and one at a loss.
          headers: {Tenure-Token: {schema: {$ref: "#/components/schemas/Token"}}}
          content:
            application/json: {schema: {$ref: "#/components/schemas/Grant"}}
            application/x-ndjson: {schema: {$ref: "#/components/schemas/Line"}}
        "400": {$ref: "#/components/responses/Problem"}
        "409": {$ref: "#/components/responses/Taken"}
        "422":
          description: The name is in use with another limit.
          content:
            application/json:
              schema:
                type: object
                required: [error, limit]
                additionalProperties: false
                properties: {error: {type: string}, limit: {$ref: "#/components/schemas/Limit"}}
        "503": {$ref: "#/components/responses/Problem"}
        "507": {$ref: "#/components/responses/Problem"}
    put:
      summary: Extend a lock that has a ttl
      parameters: [{$ref: "#/components/parameters/token"}, {$ref: "#/components/parameters/ttl"}]
      responses:
        "200":
          description: Extended.
          headers: {Tenure-Token: {schema: {$ref: "#/components/schemas/Token"}}}
          content:
            application/json: {schema: {$ref: "#/components/schemas/Grant"}}
        "400": {$ref: "#/components/responses/Problem"}
        "409": {$ref: "#/components/responses/Problem"}
        "503": {$ref: "#/components/responses/Problem"}
    delete:
      summary: Release a lock
      parameters: [{$ref: "#/components/parameters/token"}]
      responses:
        "204": {description: Released.}
        "400": {$ref: "#/components/responses/Problem"}
        "409": {$ref: "#/components/responses/Problem"}
        "503": {$ref: "#/components/responses/Problem"}
    get:
      summary: Who holds a lock
      responses:
        "200":
          description: All null if it is free. A semaphore shows its oldest holder, and adds its limit and all holders.
          content:
            application/json:
              schema:
                type: object
                required: [holder, token, expires_in_ms]
                additionalProperties: false
                properties:
                  holder: {type: [string, "null"]}
                  token: {type: [integer, "null"]}
                  expires_in_ms: {type: [integer, "null"]}
                  limit: {$ref: "#/components/schemas/Limit"}
                  holders: {$ref: "#/components/schemas/Holders"}
        "503": {$ref: "#/components/responses/Problem"}
  /shards/{name}:
    parameters: [{name: name, in: path, required: true, schema: {type: string, maxLength: 256}}]
    post:
      summary: Join a set of shards, and hear which ones this caller owns
      parameters:
        - {name: count, in: query, required: true, schema: {$ref: "#/components/schemas/ShardCount"}}
        - {name: hold, in: query, schema: {type: boolean}}
        - {$ref: "#/components/parameters/wait"}
      responses:
        "200":
          description: The caller's shards. With hold, a line at each change and renewal.
          content:
            application/json: {schema: {$ref: "#/components/schemas/Shards"}}
            application/x-ndjson: {schema: {$ref: "#/components/schemas/Shards"}}
        "400": {$ref: "#/components/responses/Problem"}
        "409":
          description: Another count is in force.
          content:
            application/json:
              schema:
                type: object
                required: [error, count]
                additionalProperties: false
                properties: {error: {type: string}, count: {$ref: "#/components/schemas/ShardCount"}}
        "507": {$ref: "#/components/responses/Problem"}
    delete:
      summary: Confirm that work on some shards has stopped
      parameters:
        - {$ref: "#/components/parameters/token"}
        - {name: shards, in: query, required: true, explode: false, schema: {type: array, items: {type: integer}}}
      responses:
        "204": {description: This pod no longer holds them under that token.}
        "400": {$ref: "#/components/responses/Problem"}
    get:
      summary: Who owns each shard
      parameters: [{$ref: "#/components/parameters/timeout"}]
      responses:
        "200":
          description: The count is null for a set that was never asked for.
          content:
            application/json:
              schema:
                type: object
                required: [count, shards]
                additionalProperties: false
                properties:
                  count: {type: [integer, "null"]}
                  shards:
                    type: array
                    items:
                      required: [shard, owner, token]
                      additionalProperties: false
                      properties:
                        shard: {type: integer}
                        owner: {type: [string, "null"]}
                        token: {type: [integer, "null"]}
        "503": {$ref: "#/components/responses/Problem"}
  /jobs:
    get:
      summary: The group's jobs
      parameters: [{$ref: "#/components/parameters/timeout"}]
      responses:
        "200":
          description: In order of name.
          content:
            application/json:
              schema:
                type: object
                required: [jobs]
                additionalProperties: false
                properties:
                  jobs: {type: array, items: {$ref: "#/components/schemas/Job", required: [runs]}}
        "503": {$ref: "#/components/responses/Problem"}
  /jobs/{name}:
    parameters: [{$ref: "#/components/parameters/job"}]
    get:
      summary: A job, and its last 20 runs
      parameters: [{$ref: "#/components/parameters/timeout"}]
      responses:
        "200": {$ref: "#/components/responses/Job"}
        "404": {$ref: "#/components/responses/Problem"}
        "503": {$ref: "#/components/responses/Problem"}
    delete:
      summary: Make this pod forget a worker's job
      responses:
        "204": {description: It is removed once no pod defines it.}
        "404": {$ref: "#/components/responses/Problem"}
        "409": {$ref: "#/components/responses/Problem"}
  /jobs/{name}/run:
    post:
      summary: Run it now, or run a past time
      parameters:
        - {$ref: "#/components/parameters/job"}
        - {name: at, in: query, schema: {$ref: "#/components/schemas/Time"}}
        - {$ref: "#/components/parameters/force"}
        - {$ref: "#/components/parameters/timeout"}
      responses:
        "202": {$ref: "#/components/responses/Accepted"}
        "400": {$ref: "#/components/responses/Problem"}
        "404": {$ref: "#/components/responses/Problem"}
        "409": {$ref: "#/components/responses/Problem"}
        "503": {$ref: "#/components/responses/Problem"}
  /jobs/{name}/pause:
    post:
      summary: Skip its times until it is resumed
      parameters:
        - {$ref: "#/components/parameters/job"}
        - {$ref: "#/components/parameters/timeout"}
      responses:
        "200": {$ref: "#/components/responses/Job"}
        "404": {$ref: "#/components/responses/Problem"}
        "503": {$ref: "#/components/responses/Problem"}
  /jobs/{name}/resume:
    post:
      summary: End a pause
      parameters:
        - {$ref: "#/components/parameters/job"}
        - {$ref: "#/components/parameters/timeout"}
      responses:
        "200": {$ref: "#/components/responses/Job"}
        "404": {$ref: "#/components/responses/Problem"}
        "409": {$ref: "#/components/responses/Problem"}
        "503": {$ref: "#/components/responses/Problem"}
  /jobs/{name}/cancel:
    post:
      summary: Stop the open run and its retries
      parameters:
        - {$ref: "#/components/parameters/job"}
        - {$ref: "#/components/parameters/force"}
        - {$ref: "#/components/parameters/timeout"}
      responses:
        "202": {$ref: "#/components/responses/Accepted"}
        "404": {$ref: "#/components/responses/Problem"}
        "409": {$ref: "#/components/responses/Problem"}
        "503": {$ref: "#/components/responses/Problem"}
  /jobs/{name}/finish:
    post:
      summary: End an async run, or a worker's
      parameters:
        - {$ref: "#/components/parameters/job"}
        - {$ref: "#/components/parameters/token"}
        - {name: outcome, in: query, required: true, schema: {enum: [succeeded, failed]}}
        - {name: status, in: query, schema: {type: integer, minimum: 0, maximum: 65535}}
        - {name: detail, in: query, schema: {type: string}}
        - {$ref: "#/components/parameters/timeout"}
      responses:
        "204": {description: It has ended.}
        "400": {$ref: "#/components/responses/Problem"}
        "404": {$ref: "#/components/responses/Problem"}
        "409": {$ref: "#/components/responses/Problem"}
        "503": {$ref: "#/components/responses/Problem"}
  /jobs/{name}/next:
    post:
      summary: Define a worker's job, and wait for a run
      parameters:
        - {$ref: "#/components/parameters/job"}
        - {$ref: "#/components/parameters/wait"}
        - {name: cron, in: query, schema: {type: string}}
        - {name: timeZone, in: query, schema: {type: string}}
        - {name: tz, in: query, description: The same as timeZone., schema: {type: string}}
        - {name: every, in: query, schema: {$ref: "#/components/schemas/Duration"}}
        - {name: jitter, in: query, schema: {$ref: "#/components/schemas/Duration"}}
        - {name: startingDeadline, in: query, schema: {$ref: "#/components/schemas/Duration"}}
        - {name: lease, in: query, schema: {$ref: "#/components/schemas/Duration"}}
        - {name: timeout, in: query, schema: {$ref: "#/components/schemas/Duration"}}
        - {name: retries, in: query, schema: {type: integer, minimum: 0, maximum: 100}}
        - {name: catchUp, in: query, schema: {enum: [latest, all]}}
        - {name: onTimeout, in: query, schema: {enum: [wait, abandon]}}
        - {name: suspend, in: query, schema: {type: boolean}}
        - {name: leaderOnly, in: query, schema: {type: boolean}}
      responses:
        "200":
          description: This caller has the run.
          headers: {Tenure-Token: {schema: {$ref: "#/components/schemas/Token"}}}
          content:
            application/json:
              schema:
                type: object
                required: [job, token, scheduled, attempt, idempotency_key, expires_in_ms]
                additionalProperties: false
                properties:
                  job: {type: string}
                  token: {$ref: "#/components/schemas/Token"}
                  scheduled: {$ref: "#/components/schemas/Time"}
                  attempt: {type: integer, minimum: 1}
                  idempotency_key: {type: string}
                  expires_in_ms: {type: integer}
        "204": {description: No run came within the wait. Ask again.}
        "400": {$ref: "#/components/responses/Problem"}
        "409": {$ref: "#/components/responses/Problem"}
        "507": {$ref: "#/components/responses/Problem"}
  /jobs/{name}/renew:
    post:
      summary: Keep a worker's run
      parameters:
        - {$ref: "#/components/parameters/job"}
        - {$ref: "#/components/parameters/token"}
        - {name: hold, in: query, schema: {type: boolean}}
      responses:
        "200":
          description: One renewal within a second. With hold, a line at each renewal and one at a stop.
          content:
            application/json: {schema: {$ref: "#/components/schemas/Line"}}
            application/x-ndjson: {schema: {$ref: "#/components/schemas/Line"}}
        "409":
          description: The worker must stop, and then finish the run.
          content:
            application/json:
              schema:
                type: object
                required: [error, reason]
                additionalProperties: false
                properties:
                  error: {type: string}
                  reason: {enum: [cancelled, timed_out, expired, closed]}
        "400": {$ref: "#/components/responses/Problem"}
  /healthz:
    get: {summary: The agent works, responses: {"200": {$ref: "#/components/responses/Text"}}}
  /readyz:
    get: {summary: The agent is serving, responses: {"200": {$ref: "#/components/responses/Text"}}}
  /metrics:
    get: {summary: Prometheus metrics, responses: {"200": {$ref: "#/components/responses/Text"}}}
components:
  parameters:
    count: {name: count, in: query, description: The most on a page., schema: {type: integer, minimum: 1, maximum: 10000, default: 1000}}
    cursor: {name: cursor, in: query, description: From the page before., schema: {type: string}}
    wait: {name: wait, in: query, schema: {$ref: "#/components/schemas/Duration"}}
    ttl: {name: ttl, in: query, schema: {$ref: "#/components/schemas/Duration"}}
    timeout: {name: timeout, in: query, schema: {$ref: "#/components/schemas/Duration"}}
    token: {name: token, in: query, required: true, schema: {$ref: "#/components/schemas/Token"}}
    job: {name: name, in: path, required: true, schema: {type: string, maxLength: 256}}
    force: {name: force, in: query, schema: {type: boolean}}
  responses:
    Job:
      description: The job as it now is.
      content:
        application/json: {schema: {$ref: "#/components/schemas/Job", required: [runs]}}
    Accepted:
      description: It is stored, and the pod concerned acts on it.
      content:
        application/json:
          schema:
            type: object
            required: [scheduled]
            additionalProperties: false
            properties:
              scheduled: {$ref: "#/components/schemas/Time"}
    Standby:
      description: What the pod now is.
      content:
        application/json:
          schema: {type: object, required: [standby], additionalProperties: false, properties: {standby: {type: boolean}}}
    Text:
      description: Plain text.
      content:
        text/plain: {schema: {type: string}}
    Leadership:
      description: 200 on the leader, else 503.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Leadership", unevaluatedProperties: false}
        text/event-stream: {schema: {$ref: "#/components/schemas/Leadership"}}
    Taken:
      description: Another has it.
      content:
        application/json:
          schema:
            type: object
            required: [error, holder]
            additionalProperties: false
            properties:
              error: {type: string}
              holder: {type: [string, "null"]}
              slot: {$ref: "#/components/schemas/Time"}
    Problem:
      description: The cause. A 503 has a reason, and means that the agent cannot tell or leaves the work to other pods.
      content:
        application/json:
          schema:
            type: object
            required: [error]
            additionalProperties: false
            properties:
              error: {type: string}
              reason: {$ref: "#/components/schemas/Reason"}
  schemas:
    Duration: {type: string, examples: [500ms, 5s, 1h30m]}
    Time: {type: string, format: date-time}
    Token: {type: integer, minimum: 1, maximum: 9007199254740991}
    Limit: {type: integer, minimum: 1, maximum: 256}
    Holder:
      type: object
      required: [holder, token, expires_in_ms]
      properties:
        holder: {type: string}
        token: {$ref: "#/components/schemas/Token"}
        expires_in_ms: {type: integer}
    Holders:
      type: array
      description: The oldest is first.
      minItems: 1
      items: {$ref: "#/components/schemas/Holder", unevaluatedProperties: false}
    Reason:
      enum: [shutting_down, standby, not_ready, app_down, resigned, redis_unreachable, follower, hold_back, electing]
    Leadership:
      type: object
      required: [is_leader, name, token, expires_in_ms]
      properties:
        is_leader: {type: boolean}
        name: {type: [string, "null"]}
        token: {type: [integer, "null"]}
        expires_in_ms: {type: [integer, "null"]}
        reason: {$ref: "#/components/schemas/Reason"}
    Classic:
      type: object
      required: [name, last_update]
      additionalProperties: false
      properties:
        name: {type: string}
        last_update: {$ref: "#/components/schemas/Time"}
    Grant:
      type: object
      required: [token, expires_in_ms]
      additionalProperties: false
      properties:
        token: {$ref: "#/components/schemas/Token"}
        expires_in_ms: {type: integer}
    Line:
      type: object
      additionalProperties: false
      oneOf: [{required: [token, expires_in_ms, until_ms]}, {required: [lost, reason]}]
      properties:
        token: {$ref: "#/components/schemas/Token"}
        expires_in_ms: {type: integer}
        until_ms: {type: integer}
        lost: {const: true}
        reason: {enum: [expired, released, taken, cancelled, timed_out, closed]}
    ShardCount: {type: integer, minimum: 1, maximum: 4096}
    Shards:
      type: object
      required: [count, shards, expires_in_ms, until_ms]
      additionalProperties: false
      properties:
        count: {$ref: "#/components/schemas/ShardCount"}
        shards:
          type: array
          items:
            required: [shard, token]
            additionalProperties: false
            properties: {shard: {type: integer}, token: {$ref: "#/components/schemas/Token"}}
        expires_in_ms: {type: integer}
        until_ms: {type: integer, description: Counts from the request's arrival.}
        reason: {$ref: "#/components/schemas/Reason"}
        error: {type: string, description: Why a stream is refused any shards.}
    Job:
      type: object
      required: [name, worker, paused, refused, running, next_run, last_success, last_run, failing, overdue_ms, outcomes, skipped]
      additionalProperties: false
      properties:
        name: {type: string}
        cron: {type: string}
        time_zone: {type: string}
        every: {$ref: "#/components/schemas/Duration"}
        worker: {type: boolean, description: A worker defines it.}
        paused: {type: boolean, description: By an operator or by suspend.}
        paused_since: {type: [string, "null"], description: Only for an operator's pause.}
        refused: {type: boolean, description: The group has no room for it.}
        running: {type: boolean, description: "A run is open, even one that has timed out or is unknown."}
        next_run: {type: [string, "null"]}
        last_success: {type: [string, "null"]}
        last_run: {oneOf: [{type: "null"}, {$ref: "#/components/schemas/Run"}]}
        last_duration_ms: {type: [integer, "null"]}
        last_lateness_ms: {type: [integer, "null"]}
        failing: {type: boolean}
        overdue_ms: {type: integer}
        outcomes: {type: object, additionalProperties: {type: integer}, description: How many attempts ended each way.}
        skipped: {type: integer}
        runs: {type: array, maxItems: 20, items: {$ref: "#/components/schemas/Run"}, description: Newest first.}
    Run:
      type: object
      required: [scheduled, attempt, pod, token, started, duration_ms, outcome, status, detail]
      additionalProperties: false
      properties:
        scheduled: {$ref: "#/components/schemas/Time"}
        attempt: {type: [integer, "null"]}
        pod: {type: [string, "null"]}
        token: {type: [integer, "null"]}
        started: {type: [string, "null"]}
        duration_ms: {type: [integer, "null"]}
        outcome: {enum: [running, unknown, succeeded, failed, timed_out, interrupted, cancelled, undelivered, skipped]}
        status: {type: [integer, "null"], description: An HTTP status or an exit code.}
        detail: {type: [string, "null"], description: The first 200 bytes of a failure's output or the cause.}
        skipped:
          description: Times in a row share a line. Its scheduled time is then the last of them.
          additionalProperties: false
          properties: {count: {type: integer}, first: {$ref: "#/components/schemas/Time"}}
    Status:
      $ref: "#/components/schemas/Leadership"
      unevaluatedProperties: false
      required: [id, election, standby, priority, leader_since, changes, redis, app, locks, shards, jobs, config_error]
      properties:
        id: {type: string}
        election: {type: string}
        standby: {type: boolean}
        priority: {type: integer}
        leader_since: {type: [string, "null"]}
        changes:
          additionalProperties: false
          properties:
            planned: {type: integer}
            unplanned: {type: integer}
            terms:
              type: array
              items:
                additionalProperties: false
                properties:
                  leader: {type: string}
                  token: {$ref: "#/components/schemas/Token"}
                  began: {$ref: "#/components/schemas/Time"}
                  ended:
                    enum:
                      [null, shutdown, resigned, transferred, standby, outranked, app_finished, app_not_started, app_died,
                       renewal_failed, expired]
        redis:
          additionalProperties: false
          properties:
            reachable: {type: boolean}
            hold_back: {type: boolean}
            hold_back_cause: {type: [string, "null"]}
            servers:
              type: array
              items:
                additionalProperties: false
                properties: {url: {type: string}, up: {type: boolean}, error: {type: [string, "null"]}}
        app:
          additionalProperties: false
          properties:
            alive: {type: boolean}
            ready: {type: boolean}
            blind: {type: [string, "null"], description: Why the agent cannot see whether the app runs.}
            probation_ms: {type: integer}
            shutting_down: {type: boolean}
        locks:
          additionalProperties: false
          properties:
            count: {type: integer}
            oldest:
              type: array
              items:
                additionalProperties: false
                properties:
                  name: {type: string}
                  limit: {$ref: "#/components/schemas/Limit", description: Only for a permit.}
                  token: {type: integer}
                  held_ms: {type: integer}
                  expires_in_ms: {type: integer}
        shards:
          type: array
          items:
            additionalProperties: false
            properties:
              name: {type: string}
              count: {type: integer, description: The one in force.}
              owned: {type: integer}
              unowned: {type: integer, description: How many no pod of the group owns.}
              callers: {type: integer}
              refused: {type: boolean, description: A caller here asks for another count.}
              taken: {type: integer, description: How many shards this pod has been given in all.}
        jobs: {type: array, items: {$ref: "#/components/schemas/Job"}}
        clock_error_seconds: {type: [integer, "null"], description: Set while this pod's clock keeps it from taking runs.}
        shards:
          type: array
          items:
            additionalProperties: false
            properties:
              name: {type: string}
              count: {$ref: "#/components/schemas/ShardCount"}
              owned: {type: integer, description: By this pod.}
              unowned: {type: integer, description: By any pod.}
              callers: {type: integer}
              refused: {type: boolean, description: A caller here asks for another count.}
              taken: {type: integer, description: How many this pod has been given in all.}
        config_error: {type: [string, "null"]}
