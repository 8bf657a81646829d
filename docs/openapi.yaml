openapi: 3.1.0
info:
  title: Tenure
  version: 0.1.0
  description: The app's API. A parameter may also be sent in a URL-encoded form body. http-api.md explains each request.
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
          description: Unnamed events.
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
  /once/{job}:
    parameters:
      - {name: job, in: path, required: true, schema: {type: string, maxLength: 256}}
      - {$ref: "#/components/parameters/timeout"}
    post:
      summary: Claim a scheduled time, a period or a key
      parameters:
        - {name: cron, in: query, schema: {type: string}}
        - {name: tz, in: query, schema: {type: string, default: UTC}}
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
  /locks/{name}:
    parameters:
      - {name: name, in: path, required: true, schema: {type: string, maxLength: 256}}
      - {$ref: "#/components/parameters/timeout"}
    post:
      summary: Take a lock
      parameters:
        - {$ref: "#/components/parameters/ttl"}
        - {$ref: "#/components/parameters/wait"}
        - {name: hold, in: query, schema: {type: boolean}}
        - {name: guarded, in: query, schema: {type: boolean}}
      responses:
        "200":
          description: With ttl, the grant. With hold, a line at each renewal and one at a loss.
          headers: {Tenure-Token: {schema: {$ref: "#/components/schemas/Token"}}}
          content:
            application/json: {schema: {$ref: "#/components/schemas/Grant"}}
            application/x-ndjson: {schema: {$ref: "#/components/schemas/Line"}}
        "400": {$ref: "#/components/responses/Problem"}
        "409": {$ref: "#/components/responses/Taken"}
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
          description: All null if it is free.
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
        "503": {$ref: "#/components/responses/Problem"}
  /healthz:
    get: {summary: The agent works, responses: {"200": {$ref: "#/components/responses/Text"}}}
  /readyz:
    get: {summary: The agent is serving, responses: {"200": {$ref: "#/components/responses/Text"}}}
  /metrics:
    get: {summary: Prometheus metrics, responses: {"200": {$ref: "#/components/responses/Text"}}}
components:
  parameters:
    wait: {name: wait, in: query, schema: {$ref: "#/components/schemas/Duration"}}
    ttl: {name: ttl, in: query, schema: {$ref: "#/components/schemas/Duration"}}
    timeout: {name: timeout, in: query, schema: {$ref: "#/components/schemas/Duration"}}
    token: {name: token, in: query, required: true, schema: {$ref: "#/components/schemas/Token"}}
  responses:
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
      description: The cause. A 503 means that the agent cannot tell, and has a reason.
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
    Reason:
      enum: [shutting_down, app_down, resigned, redis_unreachable, follower, hold_back, electing]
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
        reason: {enum: [expired, released, taken]}
    Status:
      $ref: "#/components/schemas/Leadership"
      unevaluatedProperties: false
      required: [id, election, leader_since, changes, redis, app, locks, jobs, config_error]
      properties:
        id: {type: string}
        election: {type: string}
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
                    enum: [null, shutdown, resigned, transferred, app_finished, app_not_started, app_died, renewal_failed, expired]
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
          properties: {alive: {type: boolean}, probation_ms: {type: integer}, shutting_down: {type: boolean}}
        locks:
          additionalProperties: false
          properties:
            count: {type: integer}
            oldest:
              type: array
              items:
                additionalProperties: false
                properties: {name: {type: string}, token: {type: integer}, held_ms: {type: integer}, expires_in_ms: {type: integer}}
        jobs:
          type: array
          items:
            additionalProperties: false
            properties:
              name: {type: string}
              next_run: {type: [string, "null"]}
              last_success: {type: [string, "null"]}
              failing: {type: boolean}
              overdue_ms: {type: integer}
              last_run:
                type: [object, "null"]
                additionalProperties: false
                properties:
                  scheduled: {$ref: "#/components/schemas/Time"}
                  started: {$ref: "#/components/schemas/Time"}
                  pod: {type: string}
                  outcome: {enum: [running, succeeded, failed, timed_out, undelivered, interrupted]}
                  status: {type: [integer, "null"]}
        config_error: {type: [string, "null"]}
