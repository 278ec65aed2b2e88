openapi: "3.1.0"
info:
  description: >-
    Runs untrusted code in pools of warm sandboxes. A superset of Poseidon's API.
    Bodies are read as JSON whatever their content type.
  license:
    identifier: MIT
    name: MIT
  title: Tidepool
  version: "0.1.0"
security:
- bearer: []
- poseidonToken: []
tags:
- description: How the server is doing
  name: Status
- description: An image with limits, and the pool of runners kept for it
  name: Environments
- description: A sandbox, leased to one learner
  name: Runners
- description: A runner's files
  name: Files
- description: A command in a runner, with its terminal on a WebSocket
  name: Executions
- description: Submissions that are queued, run and graded
  name: Runs
- description: What happens, as it happens
  name: Events
- description: Who may do what
  name: Tokens
paths:
  /api/v1/events:
    get:
      description: |-
        Server-sent events of the types `runner`, `execution`, `run` and `environment`. A client hears
        its own. One of the type `missed` stands for events that the history no longer holds.
      operationId: stream_events
      parameters:
      - description: Resume after this event
        in: header
        name: Last-Event-ID
        required: false
        schema:
          format: int64
          minimum: 0
          type: integer
      responses:
        "200":
          content:
            text/event-stream:
              schema:
                type: string
          description: An endless stream
        "400":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The input is malformed; the message names the field
        "401":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token is missing, wrong or revoked
        "403":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token's role or caps forbid it
        "429":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: A cap or a limit is reached for now
          headers:
            Retry-After:
              description: Seconds
              required: true
              schema:
                type: integer
        "500":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The backend or the runner failed; see `errorCode`
        "503":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: This server is the standby, or is stopping
      summary: Follow what happens
      tags:
      - Events
  /api/v1/execution-environments:
    get:
      operationId: list_environments
      parameters:
      - description: >-
          First adopt what changed in the backend, and forget what vanished there. For
          admins.
        in: query
        name: fetch
        required: false
        schema:
          default: false
          type: boolean
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/EnvironmentList"
          description: All environments
          headers:
            ETag:
              schema:
                type: string
        "400":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The input is malformed; the message names the field
        "401":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token is missing, wrong or revoked
        "403":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token's role or caps forbid it
        "429":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: A cap or a limit is reached for now
          headers:
            Retry-After:
              description: Seconds
              required: true
              schema:
                type: integer
        "500":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The backend or the runner failed; see `errorCode`
        "503":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: This server is the standby, or is stopping
      summary: List environments
      tags:
      - Environments
  "/api/v1/execution-environments/{id}":
    delete:
      operationId: delete_environment
      parameters:
      - description: The environment's id.
        in: path
        name: id
        required: true
        schema:
          maximum: 4294967295
          minimum: 0
          type: integer
      responses:
        "204":
          description: It and all its runners, leased and held ones too, are gone
        "400":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The input is malformed; the message names the field
        "401":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token is missing, wrong or revoked
        "403":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token's role or caps forbid it
        "404":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: There is no such environment
        "429":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: A cap or a limit is reached for now
          headers:
            Retry-After:
              description: Seconds
              required: true
              schema:
                type: integer
        "500":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The backend or the runner failed; see `errorCode`
        "503":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: This server is the standby, or is stopping
      summary: Delete an environment
      tags:
      - Environments
    get:
      operationId: get_environment
      parameters:
      - description: The environment's id.
        in: path
        name: id
        required: true
        schema:
          maximum: 4294967295
          minimum: 0
          type: integer
      - description: >-
          First adopt what changed in the backend, and forget what vanished there. For
          admins.
        in: query
        name: fetch
        required: false
        schema:
          default: false
          type: boolean
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Environment"
          description: The environment
          headers:
            ETag:
              description: For `If-Match` in an update
              schema:
                type: string
        "400":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The input is malformed; the message names the field
        "401":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token is missing, wrong or revoked
        "403":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token's role or caps forbid it
        "404":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: There is no such environment
        "429":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: A cap or a limit is reached for now
          headers:
            Retry-After:
              description: Seconds
              required: true
              schema:
                type: integer
        "500":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The backend or the runner failed; see `errorCode`
        "503":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: This server is the standby, or is stopping
      summary: Get an environment
      tags:
      - Environments
    put:
      description: |-
        The update is tried out in a trial runner first, so a bad image gives 400 and leaves the old
        environment serving. It finishes even if the caller hangs up.
      operationId: put_environment
      parameters:
      - description: The environment's id.
        in: path
        name: id
        required: true
        schema:
          maximum: 4294967295
          minimum: 0
          type: integer
      - description: Let leases run to their end instead of draining them
        in: query
        name: keepLeases
        required: false
        schema:
          type: boolean
      - description: Change nothing, and say what would happen
        in: query
        name: dryRun
        required: false
        schema:
          type: boolean
      - description: Update only if the environment still has this `ETag`
        in: header
        name: If-Match
        required: false
        schema:
          type:
          - string
          - "null"
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/EnvironmentUpdate"
        required: true
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/EnvironmentPreview"
          description: "With `dryRun`: what the update would do"
        "201":
          description: Created
        "204":
          description: Replaced
        "400":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The input is malformed; the message names the field
        "401":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token is missing, wrong or revoked
        "403":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token's role or caps forbid it
        "408":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The body arrived too slowly
        "412":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The environment does not have the `ETag` in `If-Match`
        "413":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The body passes a limit, which the message names
        "429":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: A cap or a limit is reached for now
          headers:
            Retry-After:
              description: Seconds
              required: true
              schema:
                type: integer
        "500":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The backend or the runner failed; see `errorCode`
        "503":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: This server is the standby, or is stopping
      summary: Create or replace an environment
      tags:
      - Environments
  "/api/v1/execution-environments/{id}/status":
    get:
      operationId: get_environment_status
      parameters:
      - description: The environment's id.
        in: path
        name: id
        required: true
        schema:
          maximum: 4294967295
          minimum: 0
          type: integer
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/PoolStatus"
          description: Its pinned digest, its runners, and why it is not full
        "400":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The input is malformed; the message names the field
        "401":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token is missing, wrong or revoked
        "403":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token's role or caps forbid it
        "404":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: There is no such environment
        "429":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: A cap or a limit is reached for now
          headers:
            Retry-After:
              description: Seconds
              required: true
              schema:
                type: integer
        "500":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The backend or the runner failed; see `errorCode`
        "503":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: This server is the standby, or is stopping
      summary: See how an environment's pool is doing
      tags:
      - Environments
  /api/v1/health:
    get:
      description: A backend's outage shows on `/ready` and not here.
      operationId: health
      responses:
        "204":
          description: The server lives
        "503":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: A pool's idle share is under `TIDEPOOL_POOL_ALERT_THRESHOLD`
      security:
      - {}
      summary: Check that the server lives
      tags:
      - Status
  /api/v1/languages:
    get:
      operationId: list_languages
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/LanguageList"
          description: With their versions
        "401":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token is missing, wrong or revoked
        "403":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token's role or caps forbid it
        "429":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: A cap or a limit is reached for now
          headers:
            Retry-After:
              description: Seconds
              required: true
              schema:
                type: integer
        "500":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The backend or the runner failed; see `errorCode`
        "503":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: This server is the standby, or is stopping
      summary: List the languages that this token can run
      tags:
      - Runs
  /api/v1/openapi.yaml:
    get:
      operationId: get_openapi
      responses:
        "200":
          content:
            application/yaml:
              schema:
                type: object
          description: OpenAPI 3.1
      security:
      - {}
      summary: Get this document
      tags:
      - Status
  /api/v1/queue:
    delete:
      operationId: flush_queue
      responses:
        "204":
          description: Runs that are running go on
        "401":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token is missing, wrong or revoked
        "403":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token's role or caps forbid it
        "429":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: A cap or a limit is reached for now
          headers:
            Retry-After:
              description: Seconds
              required: true
              schema:
                type: integer
        "500":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The backend or the runner failed; see `errorCode`
        "503":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: This server is the standby, or is stopping
      summary: Cancel every run that waits
      tags:
      - Runs
    get:
      operationId: get_queue
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Queue"
          description: In all and by environment
        "401":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token is missing, wrong or revoked
        "403":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token's role or caps forbid it
        "429":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: A cap or a limit is reached for now
          headers:
            Retry-After:
              description: Seconds
              required: true
              schema:
                type: integer
        "500":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The backend or the runner failed; see `errorCode`
        "503":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: This server is the standby, or is stopping
      summary: Count the runs in the queue
      tags:
      - Runs
    put:
      operationId: put_queue
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/QueueSwitch"
        required: true
      responses:
        "204":
          description: Stored
        "400":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The input is malformed; the message names the field
        "401":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token is missing, wrong or revoked
        "403":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token's role or caps forbid it
        "408":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The body arrived too slowly
        "413":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The body passes a limit, which the message names
        "429":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: A cap or a limit is reached for now
          headers:
            Retry-After:
              description: Seconds
              required: true
              schema:
                type: integer
        "500":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The backend or the runner failed; see `errorCode`
        "503":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: This server is the standby, or is stopping
      summary: Pause or resume the queue
      tags:
      - Runs
  /api/v1/ready:
    get:
      operationId: ready
      responses:
        "204":
          description: It is active, and its backend is healthy
        "503":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: >-
            It is starting, stopping or the standby, or its backend is unreachable or
            unhealthy
      security:
      - {}
      summary: Check that the server can lease runners
      tags:
      - Status
  /api/v1/runners:
    get:
      operationId: list_runners
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/RunnerList"
          description: Runners in every state
        "401":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token is missing, wrong or revoked
        "403":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token's role or caps forbid it
        "429":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: A cap or a limit is reached for now
          headers:
            Retry-After:
              description: Seconds
              required: true
              schema:
                type: integer
        "500":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The backend or the runner failed; see `errorCode`
        "503":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: This server is the standby, or is stopping
      summary: List runners
      tags:
      - Runners
    post:
      description: >-
        On an empty pool the claim waits for a runner, and then fails with 500
        `NOMAD_OVERLOAD`.
      operationId: claim_runner
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/ClaimRequest"
        required: true
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/ClaimedRunner"
          description: The lease is recorded
        "400":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The input is malformed; the message names the field
        "401":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token is missing, wrong or revoked
        "403":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token's role or caps forbid it
        "404":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: There is no such environment
        "408":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The body arrived too slowly
        "413":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The body passes a limit, which the message names
        "429":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: A cap or a limit is reached for now
          headers:
            Retry-After:
              description: Seconds
              required: true
              schema:
                type: integer
        "500":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The backend or the runner failed; see `errorCode`
        "503":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: This server is the standby, or is stopping
      summary: Lease a runner
      tags:
      - Runners
  "/api/v1/runners/{id}":
    delete:
      description: >-
        The runner is destroyed unless it is held. With `inspect` an admin destroys any
        runner.
      operationId: delete_runner
      parameters:
      - description: The runner's id.
        in: path
        name: id
        required: true
        schema:
          type: string
      - description: Also reach a held runner that has no lease. For admins.
        in: query
        name: inspect
        required: false
        schema:
          default: false
          type: boolean
      responses:
        "204":
          description: The lease has ended
        "400":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The input is malformed; the message names the field
        "401":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token is missing, wrong or revoked
        "403":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token's role or caps forbid it
        "410":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The runner is unknown, gone, or not leased to the caller
        "429":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: A cap or a limit is reached for now
          headers:
            Retry-After:
              description: Seconds
              required: true
              schema:
                type: integer
        "500":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The backend or the runner failed; see `errorCode`
        "503":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: This server is the standby, or is stopping
      summary: End a lease
      tags:
      - Runners
    get:
      operationId: get_runner
      parameters:
      - description: The runner's id.
        in: path
        name: id
        required: true
        schema:
          type: string
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Runner"
          description: The runner
        "400":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The input is malformed; the message names the field
        "401":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token is missing, wrong or revoked
        "403":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token's role or caps forbid it
        "410":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The runner is unknown, gone, or not leased to the caller
        "429":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: A cap or a limit is reached for now
          headers:
            Retry-After:
              description: Seconds
              required: true
              schema:
                type: integer
        "500":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The backend or the runner failed; see `errorCode`
        "503":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: This server is the standby, or is stopping
      summary: Get a runner
      tags:
      - Runners
  "/api/v1/runners/{id}/execute":
    post:
      description: The command starts when the socket at `websocketUrl` opens.
      operationId: execute
      parameters:
      - description: The runner's id.
        in: path
        name: id
        required: true
        schema:
          type: string
      - description: Also reach a held runner that has no lease. For admins.
        in: query
        name: inspect
        required: false
        schema:
          default: false
          type: boolean
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/ExecutionRequest"
        required: true
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/PreparedExecution"
          description: Where to connect
        "400":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The input is malformed; the message names the field
        "401":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token is missing, wrong or revoked
        "403":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token's role or caps forbid it
        "408":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The body arrived too slowly
        "410":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The runner is unknown, gone, or not leased to the caller
        "413":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The body passes a limit, which the message names
        "429":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: A cap or a limit is reached for now
          headers:
            Retry-After:
              description: Seconds
              required: true
              schema:
                type: integer
        "500":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The backend or the runner failed; see `errorCode`
        "503":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: This server is the standby, or is stopping
      summary: Prepare an execution
      tags:
      - Executions
  "/api/v1/runners/{id}/executions/{executionId}":
    delete:
      description: Kills its process tree, or withdraws its ticket if it has not started.
      operationId: stop_execution
      parameters:
      - description: The runner's id.
        in: path
        name: id
        required: true
        schema:
          type: string
      - description: As `execute` gave it
        in: path
        name: executionId
        required: true
        schema:
          type: string
      - description: Also reach a held runner that has no lease. For admins.
        in: query
        name: inspect
        required: false
        schema:
          default: false
          type: boolean
      responses:
        "204":
          description: It is being stopped
        "400":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The input is malformed; the message names the field
        "401":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token is missing, wrong or revoked
        "403":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token's role or caps forbid it
        "404":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The runner has no such execution, or no longer
        "410":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The runner is unknown, gone, or not leased to the caller
        "429":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: A cap or a limit is reached for now
          headers:
            Retry-After:
              description: Seconds
              required: true
              schema:
                type: integer
        "500":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The backend or the runner failed; see `errorCode`
        "503":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: This server is the standby, or is stopping
      summary: Stop an execution
      tags:
      - Executions
  "/api/v1/runners/{id}/files":
    get:
      description: Dot files are left out, and links are not followed.
      operationId: list_files
      parameters:
      - description: The runner's id.
        in: path
        name: id
        required: true
        schema:
          type: string
      - description: "`./` unless given"
        in: query
        name: path
        required: false
        schema:
          type: string
      - description: True unless given
        in: query
        name: recursive
        required: false
        schema:
          type: boolean
      - description: See what root sees, not the learner
        in: query
        name: privilegedExecution
        required: false
        schema:
          type: boolean
      - description: Also reach a held runner that has no lease. For admins.
        in: query
        name: inspect
        required: false
        schema:
          default: false
          type: boolean
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/FileList"
          description: The entries
        "400":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The input is malformed; the message names the field
        "401":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token is missing, wrong or revoked
        "403":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token's role or caps forbid it
        "410":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The runner is unknown, gone, or not leased to the caller
        "413":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: There are more than `TIDEPOOL_LIMITS_LISTING_ENTRIES`
        "424":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The path is missing or unreadable
        "429":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: A cap or a limit is reached for now
          headers:
            Retry-After:
              description: Seconds
              required: true
              schema:
                type: integer
        "500":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The backend or the runner failed; see `errorCode`
        "503":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: This server is the standby, or is stopping
      summary: List files
      tags:
      - Files
    patch:
      description: |-
        Files belong to root with mode 0744, and directories with mode 1777. If one cannot be written
        the others still are, and the answer is 500.
      operationId: update_files
      parameters:
      - description: The runner's id.
        in: path
        name: id
        required: true
        schema:
          type: string
      - description: Also reach a held runner that has no lease. For admins.
        in: query
        name: inspect
        required: false
        schema:
          default: false
          type: boolean
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/FileUpdate"
        required: true
      responses:
        "204":
          description: All is done
        "400":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The input is malformed; the message names the field
        "401":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token is missing, wrong or revoked
        "403":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token's role or caps forbid it
        "408":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The body arrived too slowly
        "410":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The runner is unknown, gone, or not leased to the caller
        "413":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The body passes a limit, which the message names
        "429":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: A cap or a limit is reached for now
          headers:
            Retry-After:
              description: Seconds
              required: true
              schema:
                type: integer
        "500":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The backend or the runner failed; see `errorCode`
        "503":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: This server is the standby, or is stopping
      summary: Delete and upload files
      tags:
      - Files
  "/api/v1/runners/{id}/files/raw":
    get:
      operationId: download_file
      parameters:
      - description: The runner's id.
        in: path
        name: id
        required: true
        schema:
          type: string
      - description: Relative to the workspace, or absolute
        in: query
        name: path
        required: true
        schema:
          minLength: 1
          type: string
      - description: Read as root, not as the learner
        in: query
        name: privilegedExecution
        required: false
        schema:
          type: boolean
      - description: Also reach a held runner that has no lease. For admins.
        in: query
        name: inspect
        required: false
        schema:
          default: false
          type: boolean
      responses:
        "200":
          content:
            application/octet-stream: {}
          description: The file's bytes
        "400":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The input is malformed; the message names the field
        "401":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token is missing, wrong or revoked
        "403":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token's role or caps forbid it
        "410":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The runner is unknown, gone, or not leased to the caller
        "424":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The path is missing, unreadable or not a regular file
        "429":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: A cap or a limit is reached for now
          headers:
            Retry-After:
              description: Seconds
              required: true
              schema:
                type: integer
        "500":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The backend or the runner failed; see `errorCode`
        "503":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: This server is the standby, or is stopping
      summary: Download a file
      tags:
      - Files
  "/api/v1/runners/{id}/idle-behavior":
    put:
      operationId: set_idle_behavior
      parameters:
      - description: The runner's id.
        in: path
        name: id
        required: true
        schema:
          type: string
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/IdleBehaviorUpdate"
        required: true
      responses:
        "204":
          description: The choice is stored with the runner
        "400":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The input is malformed; the message names the field
        "401":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token is missing, wrong or revoked
        "403":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token's role or caps forbid it
        "408":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The body arrived too slowly
        "410":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The runner is unknown, gone, or not leased to the caller
        "413":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The body passes a limit, which the message names
        "429":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: A cap or a limit is reached for now
          headers:
            Retry-After:
              description: Seconds
              required: true
              schema:
                type: integer
        "500":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The backend or the runner failed; see `errorCode`
        "503":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: This server is the standby, or is stopping
      summary: Hold, drain or resume a runner
      tags:
      - Runners
  "/api/v1/runners/{id}/websocket":
    get:
      description: |-
        A WebSocket, whose opening starts the command. It speaks Poseidon's JSON messages, or the
        subprotocol `tidepool.v1` if the client offers that. The ticket is its only credential.
      operationId: connect
      parameters:
      - description: The runner's id.
        in: path
        name: id
        required: true
        schema:
          type: string
      - description: The ticket, from `websocketUrl` or `resumeUrl`
        in: query
        name: executionID
        required: true
        schema:
          type: string
      - description: "With `resumeUrl`: the output bytes received so far"
        in: query
        name: offset
        required: false
        schema:
          format: int64
          minimum: 0
          type: integer
      - description: "With `tidepool.v1`: tell how much input the program took"
        in: query
        name: stdinAcks
        required: false
        schema:
          type: boolean
      responses:
        "101":
          description: The socket is open
        "400":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The input is malformed; the message names the field
        "404":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The ticket is unknown, used or expired
        "410":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The runner is unknown, gone, or not leased to the caller
        "500":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The runner does not answer
        "503":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: This server is the standby, or is stopping
      security:
      - {}
      summary: Open an execution's socket
      tags:
      - Executions
  /api/v1/runs:
    get:
      operationId: list_runs
      parameters:
      - description: "`failed` leaves out those that were retried"
        in: query
        name: status
        required: false
        schema:
          $ref: "#/components/schemas/RunStatus"
      - in: query
        name: key
        required: false
        schema:
          type: string
      - description: 100 by default
        in: query
        name: limit
        required: false
        schema:
          maximum: 1000
          minimum: 1
          type: integer
      - description: "`nextCursor` of the page before"
        in: query
        name: cursor
        required: false
        schema:
          type: string
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/RunPage"
          description: A client sees its own runs
        "400":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The input is malformed; the message names the field
        "401":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token is missing, wrong or revoked
        "403":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token's role or caps forbid it
        "429":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: A cap or a limit is reached for now
          headers:
            Retry-After:
              description: Seconds
              required: true
              schema:
                type: integer
        "500":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The backend or the runner failed; see `errorCode`
        "503":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: This server is the standby, or is stopping
      summary: List runs, the newest first
      tags:
      - Runs
    post:
      operationId: submit_run
      parameters:
      - description: Answer when the run has ended
        in: query
        name: wait
        required: false
        schema:
          type: boolean
      - description: A repeat returns the token's first run with it
        in: header
        name: Idempotency-Key
        required: false
        schema:
          type:
          - string
          - "null"
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/RunRequest"
        required: true
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Run"
          description: "With `wait`: the run has ended"
        "202":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/AcceptedRun"
          description: The run is on disk; with `wait`, it did not end in time
        "400":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The input is malformed; the message names the field
        "401":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token is missing, wrong or revoked
        "403":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token's role or caps forbid it
        "404":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: There is no such environment
        "408":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The body arrived too slowly
        "409":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The `Idempotency-Key` came with another body before
        "413":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The body passes a limit, which the message names
        "429":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: A cap or a limit is reached for now
          headers:
            Retry-After:
              description: Seconds
              required: true
              schema:
                type: integer
        "500":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The backend or the runner failed; see `errorCode`
        "503":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: This server is the standby, or is stopping
      summary: Grade a submission in a fresh runner
      tags:
      - Runs
  "/api/v1/runs/{id}":
    delete:
      operationId: delete_run
      parameters:
      - description: With false, a run that has ended is left as it is
        in: query
        name: erase
        required: false
        schema:
          type: boolean
      - in: path
        name: id
        required: true
        schema:
          type: string
      responses:
        "204":
          description: Cancelled or erased
        "400":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The input is malformed; the message names the field
        "401":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token is missing, wrong or revoked
        "403":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token's role or caps forbid it
        "404":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: There is no such run, or it is another client's
        "429":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: A cap or a limit is reached for now
          headers:
            Retry-After:
              description: Seconds
              required: true
              schema:
                type: integer
        "500":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The backend or the runner failed; see `errorCode`
        "503":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: This server is the standby, or is stopping
      summary: Cancel a run that is queued or running, or erase one that has ended
      tags:
      - Runs
    get:
      operationId: get_run
      parameters:
      - description: Answer when the run has ended
        in: query
        name: wait
        required: false
        schema:
          type: boolean
      - in: path
        name: id
        required: true
        schema:
          type: string
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Run"
          description: The run
        "202":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Run"
          description: "With `wait`: it did not end in time"
        "400":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The input is malformed; the message names the field
        "401":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token is missing, wrong or revoked
        "403":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token's role or caps forbid it
        "404":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: There is no such run, or it is another client's
        "429":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: A cap or a limit is reached for now
          headers:
            Retry-After:
              description: Seconds
              required: true
              schema:
                type: integer
        "500":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The backend or the runner failed; see `errorCode`
        "503":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: This server is the standby, or is stopping
      summary: Read a run, with its result once it is done
      tags:
      - Runs
  "/api/v1/runs/{id}/request":
    get:
      operationId: get_run_request
      parameters:
      - in: path
        name: id
        required: true
        schema:
          type: string
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/RunRequest"
          description: The body as it was sent
        "400":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The input is malformed; the message names the field
        "401":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token is missing, wrong or revoked
        "403":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token's role or caps forbid it
        "404":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: There is no such run, or it is another client's
        "429":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: A cap or a limit is reached for now
          headers:
            Retry-After:
              description: Seconds
              required: true
              schema:
                type: integer
        "500":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The backend or the runner failed; see `errorCode`
        "503":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: This server is the standby, or is stopping
      summary: Read what was submitted
      tags:
      - Runs
  "/api/v1/runs/{id}/retry":
    post:
      operationId: retry_run
      parameters:
      - in: path
        name: id
        required: true
        schema:
          type: string
      responses:
        "202":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/AcceptedRun"
          description: The new run, which belongs to the same token
        "400":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The input is malformed; the message names the field
        "401":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token is missing, wrong or revoked
        "403":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token's role or caps forbid it
        "404":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: There is no such run, or its environment is gone
        "409":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The run has not ended
        "429":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: A cap or a limit is reached for now
          headers:
            Retry-After:
              description: Seconds
              required: true
              schema:
                type: integer
        "500":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The backend or the runner failed; see `errorCode`
        "503":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: This server is the standby, or is stopping
      summary: Queue the same request as a new run
      tags:
      - Runs
  /api/v1/sign-in:
    post:
      description: >-
        The code works once, within an hour. The token is an admin's, and lasts until
        the server stops.
      operationId: sign_in
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/SignIn"
        required: true
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/IssuedToken"
          description: A token named `console`
        "400":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The input is malformed; the message names the field
        "401":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The code is wrong, used or expired
        "408":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The body arrived too slowly
        "413":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The body passes a limit, which the message names
      security:
      - {}
      summary: Exchange a sign-in code for a token
      tags:
      - Tokens
  /api/v1/statistics/execution-environments:
    get:
      operationId: statistics
      responses:
        "200":
          content:
            application/json:
              schema:
                additionalProperties:
                  $ref: "#/components/schemas/PoolStatistics"
                propertyNames:
                  type: string
                type: object
          description: Keyed by the environment's id
        "401":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token is missing, wrong or revoked
        "403":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token's role or caps forbid it
        "429":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: A cap or a limit is reached for now
          headers:
            Retry-After:
              description: Seconds
              required: true
              schema:
                type: integer
        "500":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The backend or the runner failed; see `errorCode`
        "503":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: This server is the standby, or is stopping
      summary: Count each environment's runners
      tags:
      - Status
  /api/v1/tokens:
    get:
      operationId: list_tokens
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/TokenList"
          description: Oldest first
        "401":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token is missing, wrong or revoked
        "403":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token's role or caps forbid it
        "429":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: A cap or a limit is reached for now
          headers:
            Retry-After:
              description: Seconds
              required: true
              schema:
                type: integer
        "500":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The backend or the runner failed; see `errorCode`
        "503":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: This server is the standby, or is stopping
      summary: List named tokens
      tags:
      - Tokens
    post:
      operationId: create_token
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/TokenRequest"
        required: true
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/IssuedToken"
          description: It is stored, and works at once
        "400":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The input is malformed; the message names the field
        "401":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token is missing, wrong or revoked
        "403":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token's role or caps forbid it
        "408":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The body arrived too slowly
        "409":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The name is taken, or there are too many tokens
        "413":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The body passes a limit, which the message names
        "429":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: A cap or a limit is reached for now
          headers:
            Retry-After:
              description: Seconds
              required: true
              schema:
                type: integer
        "500":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The backend or the runner failed; see `errorCode`
        "503":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: This server is the standby, or is stopping
      summary: Create a named token
      tags:
      - Tokens
  "/api/v1/tokens/{name}":
    delete:
      description: Its runners and runs stay, and belong to the next token of that name.
      operationId: revoke_token
      parameters:
      - description: The token's name
        in: path
        name: name
        required: true
        schema:
          type: string
      responses:
        "204":
          description: It no longer works
        "400":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The input is malformed; the message names the field
        "401":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token is missing, wrong or revoked
        "403":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token's role or caps forbid it
        "404":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: There is no such token
        "409":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token `admin` is changed in the settings
        "429":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: A cap or a limit is reached for now
          headers:
            Retry-After:
              description: Seconds
              required: true
              schema:
                type: integer
        "500":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The backend or the runner failed; see `errorCode`
        "503":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: This server is the standby, or is stopping
      summary: Revoke a named token
      tags:
      - Tokens
  /api/v1/version:
    get:
      operationId: version
      responses:
        "200":
          content:
            application/json:
              schema:
                type: string
          description: The version
      security:
      - {}
      summary: Get the server's version
      tags:
      - Status
  /api/v1/whoami:
    get:
      operationId: whoami
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Identity"
          description: The caller's token
        "401":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token is missing, wrong or revoked
        "403":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token's role or caps forbid it
        "429":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: A cap or a limit is reached for now
          headers:
            Retry-After:
              description: Seconds
              required: true
              schema:
                type: integer
        "500":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The backend or the runner failed; see `errorCode`
        "503":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: This server is the standby, or is stopping
      summary: Tell who is calling
      tags:
      - Tokens
  /metrics:
    get:
      operationId: metrics
      responses:
        "200":
          content:
            text/plain:
              schema:
                type: string
          description: Prometheus's text format
        "401":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token is missing, wrong or revoked
        "403":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The token's role or caps forbid it
        "429":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: A cap or a limit is reached for now
          headers:
            Retry-After:
              description: Seconds
              required: true
              schema:
                type: integer
        "500":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The backend or the runner failed; see `errorCode`
        "503":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: This server is the standby, or is stopping
      summary: Get the metrics
      tags:
      - Status
components:
  schemas:
    AcceptedRun:
      description: A run that is on disk.
      properties:
        id:
          type: string
        status:
          $ref: "#/components/schemas/RunStatus"
          description: "`queued`, unless this is an earlier run with the same `Idempotency-Key`."
      required:
      - id
      - status
      type: object
    Callback:
      description: How posting the result to `callbackUrl` went.
      properties:
        attempts:
          maximum: 4294967295
          minimum: 0
          type: integer
        error:
          type:
          - string
          - "null"
        status:
          $ref: "#/components/schemas/CallbackStatus"
      required:
      - status
      - attempts
      type: object
    CallbackStatus:
      description: Whether a run's webhook has reached its receiver.
      enum:
      - pending
      - delivered
      - failed
      type: string
    Caps:
      description: Bounds on a client. One that is absent does not apply.
      properties:
        environments:
          description: The only environments in which it may claim and run.
          items:
            $ref: "#/components/schemas/EnvironmentId"
          maxItems: 1000
          type:
          - array
          - "null"
        maxPriority:
          description: The highest priority of its graded runs.
          maximum: 100
          minimum: 1
          type:
          - integer
          - "null"
        maxQueuedRuns:
          description: Graded runs that wait at once.
          maximum: 1000000
          minimum: 0
          type:
          - integer
          - "null"
        maxRunners:
          description: Runners leased at once.
          maximum: 1000000
          minimum: 0
          type:
          - integer
          - "null"
        privilegedExecution:
          description: "`false` forbids executing, listing and downloading as root."
          type:
          - boolean
          - "null"
        requestsPerSecond:
          description: Also the size of a burst.
          maximum: 1000000
          minimum: 1
          type:
          - integer
          - "null"
      type: object
    CaseResult:
      allOf:
      - $ref: "#/components/schemas/StepResult"
      - properties:
          cpuTimeLimit:
            description: Given where it is not the run's.
            format: double
            type:
            - number
            - "null"
          name:
            type: string
          timeLimit:
            description: Given where it is not the run's.
            format: double
            type:
            - number
            - "null"
        required:
        - name
        type: object
      description: The result of one case.
    ClaimRequest:
      properties:
        executionEnvironmentId:
          $ref: "#/components/schemas/EnvironmentId"
        inactivityTimeout:
          description: |-
            Seconds without an execution's start or a file operation after which the runner is
            destroyed. 0 or absent means never.
          maximum: 4294967295
          minimum: 0
          type:
          - integer
          - "null"
      required:
      - executionEnvironmentId
      type: object
    ClaimedRunner:
      properties:
        mappedPorts:
          items:
            $ref: "#/components/schemas/MappedPort"
          type: array
        runnerId:
          $ref: "#/components/schemas/RunnerId"
      required:
      - runnerId
      - mappedPorts
      type: object
    CollectedFile:
      description: A file that was collected after a case.
      properties:
        case:
          type: string
        content:
          description: Base64.
          type: string
        path:
          type: string
        size:
          format: int64
          minimum: 0
          type: integer
        truncated:
          description: It did not fit into the result, and `content` is empty.
          type: boolean
      required:
      - case
      - path
      - size
      - content
      type: object
    Compare:
      description: How a program's output is compared with the expected one.
      enum:
      - lines
      - exact
      - tokens
      type: string
    Constraint:
      additionalProperties: false
      description: A Nomad constraint.
      properties:
        attribute:
          type: string
        operator:
          description: "`=` unless given."
          type:
          - string
          - "null"
        value:
          type:
          - string
          - "null"
      required:
      - attribute
      type: object
    Environment:
      description: An image with limits, and the pool of runners that is kept for it.
      properties:
        claimTimeout:
          description: Seconds that a claim waits for a runner.
          maximum: 4294967295
          minimum: 0
          type:
          - integer
          - "null"
        cpuLimit:
          $ref: "#/components/schemas/Megahertz"
        diskLimit:
          oneOf:
          - $ref: "#/components/schemas/Megabytes"
          - type: "null"
        exposedPorts:
          description: Counts only with `networkAccess`.
          items:
            maximum: 4294967295
            minimum: 0
            type: integer
          type: array
        id:
          $ref: "#/components/schemas/EnvironmentId"
        image:
          type: string
        languages:
          description: The ids of the languages that it serves. `["*"]` means all that its image has.
          items:
            type: string
          type:
          - array
          - "null"
        maxLeaseTime:
          description: Seconds after which a lease ends, however active it is.
          maximum: 4294967295
          minimum: 0
          type:
          - integer
          - "null"
        maxPoolSize:
          description: The pool grows with demand up to this size, and shrinks when quiet.
          maximum: 4294967295
          minimum: 0
          type:
          - integer
          - "null"
        maxRunners:
          description: The most runners at once, leased ones included.
          maximum: 4294967295
          minimum: 0
          type:
          - integer
          - "null"
        memoryLimit:
          $ref: "#/components/schemas/Megabytes"
        mounts:
          description: Read-only data for every runner. Only admins see it.
          items:
            $ref: "#/components/schemas/Mount"
          type:
          - array
          - "null"
        name:
          type:
          - string
          - "null"
        networkAccess:
          type: boolean
        pidsLimit:
          maximum: 4294967295
          minimum: 0
          type:
          - integer
          - "null"
        placement:
          oneOf:
          - $ref: "#/components/schemas/Placement"
          - type: "null"
        prewarmingPoolSize:
          maximum: 4294967295
          minimum: 0
          type: integer
        setup:
          description: |-
            A command that runs as root with the network, when it or the image has changed. What it writes
            becomes part of every runner. Only admins see it.
          type:
          - string
          - "null"
        variables:
          additionalProperties:
            type: string
          description: Variables for every command. Only admins see them.
          propertyNames:
            type: string
          type:
          - object
          - "null"
        warmUp:
          items:
            $ref: "#/components/schemas/WarmUp"
          type:
          - array
          - "null"
      required:
      - id
      - image
      - prewarmingPoolSize
      - cpuLimit
      - memoryLimit
      - networkAccess
      - exposedPorts
      type: object
    EnvironmentId:
      description: The number that a platform gives an environment.
      maximum: 4294967295
      minimum: 0
      type: integer
    EnvironmentList:
      properties:
        executionEnvironments:
          items:
            $ref: "#/components/schemas/Environment"
          type: array
      required:
      - executionEnvironments
      type: object
    EnvironmentPreview:
      description: What an update would do.
      properties:
        changes:
          description: The fields whose values would change, in the order of their names.
          items:
            $ref: "#/components/schemas/FieldChange"
          type: array
        endsLeases:
          description: |-
            The clients' leases that would drain or time out. The image's tag is not resolved again, so a
            tag that has moved ends leases that are not counted here.
          minimum: 0
          type: integer
        warnings:
          description: Each starts with the field whose value would not apply as written, and a colon.
          items:
            type: string
          type: array
      required:
      - changes
      - endsLeases
      - warnings
      type: object
    EnvironmentQueue:
      allOf:
      - $ref: "#/components/schemas/QueueCounts"
      - properties:
          reason:
            description: Why its runs get no runner.
            type:
            - string
            - "null"
        type: object
      description: One environment's part of the queue.
    EnvironmentUpdate:
      description: |-
        Poseidon's fields, up to `exposedPorts`, take their defaults when absent or `null`. Each later
        one keeps its value when absent, and is cleared by `null`.
      properties:
        claimTimeout:
          description: Seconds that a claim waits for a runner.
          maximum: 86400
          minimum: 1
          type:
          - integer
          - "null"
        cpuLimit:
          default: 20
          description: A share of CPU time in MHz, never a cap.
          maximum: 1000000
          minimum: 1
          type:
          - integer
          - "null"
        diskLimit:
          description: MB that a runner may write.
          maximum: 4194304
          minimum: 1
          type:
          - integer
          - "null"
        exposedPorts:
          description: >-
            With `networkAccess`, at most 64 ports, none of them 0. Without it they are
            ignored.
          items:
            $ref: "#/components/schemas/Port"
          maxItems: 1024
          type:
          - array
          - "null"
        image:
          example: host
          maxLength: 1024
          minLength: 1
          type: string
        languages:
          description: The ids of the languages that it serves. `["*"]` means all that its image has.
          items:
            type: string
          maxItems: 200
          type:
          - array
          - "null"
        maxLeaseTime:
          description: Seconds after which a lease ends, however active it is.
          maximum: 31622400
          minimum: 1
          type:
          - integer
          - "null"
        maxPoolSize:
          description: The pool grows with demand up to this size, and shrinks when quiet.
          maximum: 100000
          minimum: 0
          type:
          - integer
          - "null"
        maxRunners:
          description: The most runners at once, leased ones included.
          maximum: 100000
          minimum: 1
          type:
          - integer
          - "null"
        memoryLimit:
          default: 256
          description: A hard cap in MB.
          maximum: 4194304
          minimum: 4
          type:
          - integer
          - "null"
        mounts:
          description: Read-only data for every runner.
          items:
            $ref: "#/components/schemas/Mount"
          maxItems: 32
          type:
          - array
          - "null"
        name:
          maxLength: 200
          minLength: 1
          type:
          - string
          - "null"
        networkAccess:
          default: false
          type:
          - boolean
          - "null"
        pidsLimit:
          description: Processes and threads in a runner.
          maximum: 1048576
          minimum: 8
          type:
          - integer
          - "null"
        placement:
          oneOf:
          - $ref: "#/components/schemas/Placement"
          - type: "null"
        prewarmingPoolSize:
          default: 0
          maximum: 100000
          minimum: 0
          type:
          - integer
          - "null"
        setup:
          description: |-
            A command that runs as root with the network, when it or the image has changed. What it writes
            becomes part of every runner. Local backend only.
          maxLength: 16384
          minLength: 1
          type:
          - string
          - "null"
        variables:
          additionalProperties:
            type: string
          description: "Variables for every command: at most 256, with 32 KiB in all."
          propertyNames:
            type: string
          type:
          - object
          - "null"
        warmUp:
          items:
            $ref: "#/components/schemas/WarmUp"
          maxItems: 100
          type:
          - array
          - "null"
      required:
      - image
      type: object
    Error:
      description: The body of every answer with a status from 400 up.
      properties:
        errorCode:
          $ref: "#/components/schemas/ErrorCode"
          description: With 500 and 503 only.
        message:
          description: Where one field is at fault, it starts with that field's name and a colon.
          type: string
      required:
      - message
      type: object
    ErrorCode:
      description: Poseidon's names, which are the same on every backend.
      enum:
      - NOMAD_UNREACHABLE
      - NOMAD_OVERLOAD
      - NOMAD_INTERNAL_SERVER_ERROR
      - PREWARMING_POOL_DEPLETING
      - UNKNOWN
      type: string
    ExecutionRequest:
      properties:
        cols:
          default: 80
          maximum: 65535
          minimum: 1
          type:
          - integer
          - "null"
        command:
          description: Run by `bash -c` in the workspace.
          example: echo hi
          maxLength: 131071
          pattern: ^[^\x00]*$
          type: string
        environment:
          additionalProperties:
            pattern: ^[^\x00]*$
            type: string
          description: Further variables.
          propertyNames:
            pattern: ^[^=\x00]+$
            type: string
          type:
          - object
          - "null"
        privilegedExecution:
          description: Run as root, not as the learner.
          type:
          - boolean
          - "null"
        rows:
          default: 24
          maximum: 65535
          minimum: 1
          type:
          - integer
          - "null"
        timeLimit:
          description: Seconds of wall time. 0 or absent means none.
          format: double
          maximum: 31622400
          minimum: 0
          type:
          - number
          - "null"
        tty:
          default: true
          description: False gives plain pipes in place of a terminal.
          type:
          - boolean
          - "null"
      required:
      - command
      type: object
    FieldChange:
      description: A field that an update changes. A value is `null` where the field is not set.
      properties:
        field:
          type: string
        from: {}
        to: {}
      required:
      - field
      - from
      - to
      type: object
    FileCopy:
      properties:
        content:
          description: Base64. Absent means empty.
          format: byte
          type:
          - string
          - "null"
        path:
          $ref: "#/components/schemas/FilePath"
          description: One that ends in `/` is a directory.
      required:
      - path
      type: object
    FileHeader:
      properties:
        entryType:
          description: The first letter that `ls -l` shows.
          example: '-'
          type: string
        group:
          type: string
        linkTarget:
          type: string
        modificationTime:
          description: Unix seconds.
          format: int64
          type: integer
        name:
          description: In a recursive listing, the given path and the rest; otherwise the bare name.
          type: string
        owner:
          type: string
        permissions:
          example: rwxr--r--
          type: string
        size:
          format: int64
          minimum: 0
          type: integer
      required:
      - name
      - entryType
      - size
      - modificationTime
      - permissions
      - owner
      - group
      type: object
    FileList:
      properties:
        files:
          items:
            $ref: "#/components/schemas/FileHeader"
          type: array
      required:
      - files
      type: object
    FilePath:
      description: Relative to the workspace, or absolute.
      pattern: ^[^\x00]+$
      type: string
    FileUpdate:
      properties:
        copy:
          items:
            $ref: "#/components/schemas/FileCopy"
          type:
          - array
          - "null"
        delete:
          description: |-
            Removed first, recursively. `./*` empties the workspace but for its dot files; every other
            name is literal.
          items:
            $ref: "#/components/schemas/FilePath"
          type:
          - array
          - "null"
      type: object
    Identity:
      allOf:
      - $ref: "#/components/schemas/Token"
      - properties:
          authenticated:
            description: False on a server that asks for no token.
            type: boolean
        required:
        - authenticated
        type: object
    IdleBehavior:
      description: What an admin wants done with a runner.
      enum:
      - run
      - hold
      - drain
      type: string
    IdleBehaviorUpdate:
      properties:
        idleBehavior:
          $ref: "#/components/schemas/IdleBehavior"
      required:
      - idleBehavior
      type: object
    IssuedToken:
      allOf:
      - $ref: "#/components/schemas/Token"
      - properties:
          token:
            description: The secret. It is shown only this once.
            type: string
        required:
        - token
        type: object
    LanguageList:
      description: The languages that a token can run.
      properties:
        languages:
          description: >-
            One entry for each language and environment, sorted by both ids. A language's
            first entry is its default.
          items:
            $ref: "#/components/schemas/ServedLanguage"
          type: array
      required:
      - languages
      type: object
    MappedPort:
      description: The address at which an exposed port of a runner is reached.
      properties:
        exposedPort:
          maximum: 4294967295
          minimum: 0
          type: integer
        hostAddress:
          description: "`ip:port`"
          type: string
      required:
      - exposedPort
      - hostAddress
      type: object
    Megabytes:
      description: A size in units of 1,048,576 bytes.
      maximum: 4294967295
      minimum: 0
      type: integer
    Megahertz:
      description: A share of CPU time. It is never a cap.
      maximum: 4294967295
      minimum: 0
      type: integer
    Mount:
      additionalProperties: false
      description: Data that every runner of an environment can read, such as a course's data set.
      properties:
        source:
          description: |-
            An absolute path on the host or, on an engine, the name of a volume. It must be, or lie below, an
            entry of `TIDEPOOL_POOL_MOUNT_SOURCES`.
          type: string
        target:
          description: The absolute path at which runners see it.
          type: string
      required:
      - source
      - target
      type: object
    Placement:
      additionalProperties: false
      description: Where runners are placed. A backend refuses the fields that belong to another.
      properties:
        constraint:
          description: Slurm node features.
          type:
          - string
          - "null"
        constraints:
          description: Nomad constraints.
          items:
            $ref: "#/components/schemas/Constraint"
          type:
          - array
          - "null"
        cpus:
          description: Slurm CPUs for each runner.
          maximum: 65535
          minimum: 0
          type:
          - integer
          - "null"
        gpus:
          description: GPUs for each runner (Nomad, Kubernetes, Slurm).
          maximum: 65535
          minimum: 0
          type:
          - integer
          - "null"
        gres:
          description: Slurm generic resources, such as `gpu:a100:1`.
          type:
          - string
          - "null"
        nodePool:
          description: Nomad node pool.
          type:
          - string
          - "null"
        nodeSelector:
          additionalProperties:
            type: string
          description: Kubernetes node selector.
          propertyNames:
            type: string
          type:
          - object
          - "null"
        partition:
          description: Slurm partition.
          type:
          - string
          - "null"
        priorityClass:
          description: Kubernetes priority class.
          type:
          - string
          - "null"
        runtimeClass:
          description: Kubernetes runtime class, such as gVisor's or Kata's.
          type:
          - string
          - "null"
        tolerations:
          description: Kubernetes tolerations.
          items:
            $ref: "#/components/schemas/Toleration"
          type:
          - array
          - "null"
      type: object
    PoolStatistics:
      properties:
        id:
          $ref: "#/components/schemas/EnvironmentId"
        idleRunners:
          maximum: 4294967295
          minimum: 0
          type: integer
        prewarmingPoolSize:
          maximum: 4294967295
          minimum: 0
          type: integer
        usedRunners:
          maximum: 4294967295
          minimum: 0
          type: integer
      required:
      - id
      - prewarmingPoolSize
      - idleRunners
      - usedRunners
      type: object
    PoolStatus:
      description: How an environment's pool is doing.
      properties:
        available:
          description: |-
            Runners that a claim could get now: the idle ones that are not held, and after a restart those
            that are running and about to be linked.
          maximum: 4294967295
          minimum: 0
          type: integer
        digest:
          description: Of the pinned image, where the backend can tell.
          type:
          - string
          - "null"
        id:
          $ref: "#/components/schemas/EnvironmentId"
        languageVersions:
          additionalProperties:
            type: string
          description: The version of each language that it serves, by the language's id.
          propertyNames:
            type: string
          type: object
        prewarmingPoolSize:
          maximum: 4294967295
          minimum: 0
          type: integer
        reason:
          description: Why the pool is not full.
          type:
          - string
          - "null"
        runners:
          $ref: "#/components/schemas/StateCounts"
        targetPoolSize:
          description: The size that the pool aims at now, with demand and `warmUp`.
          maximum: 4294967295
          minimum: 0
          type: integer
        waitingClaims:
          maximum: 4294967295
          minimum: 0
          type: integer
      required:
      - id
      - prewarmingPoolSize
      - targetPoolSize
      - available
      - runners
      - waitingClaims
      type: object
    Port:
      maximum: 65535
      minimum: 0
      type: integer
    PreparedExecution:
      properties:
        executionId:
          description: Names the execution in events and for stopping it. It does not open the socket.
          format: uuid
          type: string
        websocketUrl:
          description: Works once, within five minutes, and needs no token.
          type: string
      required:
      - websocketUrl
      - executionId
      type: object
    Queue:
      allOf:
      - $ref: "#/components/schemas/QueueCounts"
      - properties:
          enabled:
            type: boolean
          environments:
            additionalProperties:
              $ref: "#/components/schemas/EnvironmentQueue"
            description: By the environment's id.
            propertyNames:
              type: string
            type: object
          runsAtOnce:
            minimum: 0
            type: integer
        required:
        - enabled
        - runsAtOnce
        - environments
        type: object
      description: The state of the whole queue.
    QueueCounts:
      description: The number of runs in each state.
      properties:
        blocked:
          description: Behind another run with the same key.
          format: int64
          minimum: 0
          type: integer
        delayed:
          description: Waiting for `notBefore` or for another delivery.
          format: int64
          minimum: 0
          type: integer
        failed:
          description: Failed, and not retried.
          format: int64
          minimum: 0
          type: integer
        ready:
          description: Waiting for a runner or for a run to end.
          format: int64
          minimum: 0
          type: integer
        running:
          format: int64
          minimum: 0
          type: integer
      required:
      - ready
      - running
      - blocked
      - delayed
      - failed
      type: object
    QueueSwitch:
      properties:
        enabled:
          description: While it is false, runs are accepted and none starts.
          type: boolean
      required:
      - enabled
      type: object
    Role:
      description: "`admin` may do everything. `client` may read environments, and use the runners and runs that it made."
      enum:
      - admin
      - client
      type: string
    Run:
      allOf:
      - $ref: "#/components/schemas/RunSummary"
      - $ref: "#/components/schemas/RunReport"
      description: A run, with its result once it is `done`.
    RunCase:
      additionalProperties: false
      description: One execution of the program.
      properties:
        collect:
          description: Instead of the run's patterns.
          items:
            type: string
          type:
          - array
          - "null"
        command:
          type:
          - string
          - "null"
        cpuTimeLimit:
          format: double
          minimum: 0.001
          type:
          - number
          - "null"
        expectedOutput:
          description: Without it, the case is `ok` if it exits with 0.
          type:
          - string
          - "null"
        files:
          description: Added to the run's files for this case only.
          items:
            $ref: "#/components/schemas/RunFile"
          type:
          - array
          - "null"
        name:
          description: By default its position, counted from 1.
          type:
          - string
          - "null"
        stdin:
          type:
          - string
          - "null"
        timeLimit:
          format: double
          minimum: 0.001
          type:
          - number
          - "null"
      type: object
    RunFile:
      additionalProperties: false
      description: A file or directory to put into the workspace.
      properties:
        content:
          description: Base64, instead of `text`.
          type:
          - string
          - "null"
        mode:
          description: Octal, such as `0755`.
          type:
          - string
          - "null"
        path:
          description: Within the workspace. With a slash at its end it is a directory.
          type: string
        text:
          type:
          - string
          - "null"
      required:
      - path
      type: object
    RunLimits:
      description: The limits that applied. Times are in seconds.
      properties:
        compileMemoryLimit:
          oneOf:
          - $ref: "#/components/schemas/Megabytes"
            description: The compiler's, which is the environment's.
          - type: "null"
        compileTimeLimit:
          format: double
          type:
          - number
          - "null"
        cpuTimeLimit:
          format: double
          type:
          - number
          - "null"
        diskLimit:
          oneOf:
          - $ref: "#/components/schemas/Megabytes"
            description: "`null` where the engine's own configuration decides."
          - type: "null"
        memoryLimit:
          $ref: "#/components/schemas/Megabytes"
        networkAccess:
          type: boolean
        outputLimit:
          description: Bytes on stdout.
          format: int64
          minimum: 0
          type: integer
        pidsLimit:
          description: "`null` where the engine's own configuration decides."
          maximum: 4294967295
          minimum: 0
          type:
          - integer
          - "null"
        timeLimit:
          format: double
          type: number
      required:
      - timeLimit
      - memoryLimit
      - outputLimit
      - networkAccess
      type: object
    RunPage:
      description: Runs, the newest first.
      properties:
        nextCursor:
          description: Pass it as `cursor` for the next page; `null` on the last one.
          type:
          - string
          - "null"
        runs:
          items:
            $ref: "#/components/schemas/RunSummary"
          type: array
      required:
      - runs
      type: object
    RunReport:
      description: What a run that is `done` adds to its summary.
      properties:
        cases:
          default: []
          description: Empty after a `compile_error`.
          items:
            $ref: "#/components/schemas/CaseResult"
          type: array
        compile:
          default: null
          oneOf:
          - $ref: "#/components/schemas/StepResult"
          - type: "null"
        digest:
          default: null
          type:
          - string
          - "null"
        files:
          default: []
          items:
            $ref: "#/components/schemas/CollectedFile"
          type: array
        image:
          default: ""
          type: string
        limits:
          $ref: "#/components/schemas/RunLimits"
          default:
            compileTimeLimit: null
            cpuTimeLimit: null
            diskLimit: null
            memoryLimit: 0
            networkAccess: false
            outputLimit: 0
            pidsLimit: null
            timeLimit: 0.0
        node:
          default: null
          type:
          - string
          - "null"
        toolchain:
          default: null
          oneOf:
          - $ref: "#/components/schemas/Toolchain"
            description: Given for a run with `language`.
          - type: "null"
        truncated:
          default: false
          description: A text or a file was cut or left out, to keep the result within its limits.
          type: boolean
      type: object
    RunRequest:
      additionalProperties: false
      description: >-
        A submission. Unknown fields are refused, since a misspelt `expectedOutput`
        would pass every case.
      properties:
        callbackUrl:
          description: Where the result is posted. Its host must be on the server's allow-list.
          type:
          - string
          - "null"
        cases:
          items:
            $ref: "#/components/schemas/RunCase"
          minItems: 1
          type:
          - array
          - "null"
        collect:
          description: Patterns of files in the workspace to return after each case.
          items:
            type: string
          type:
          - array
          - "null"
        command:
          description: A shell command that runs for each case. Required without `language`.
          type:
          - string
          - "null"
        compare:
          oneOf:
          - $ref: "#/components/schemas/Compare"
          - type: "null"
        compile:
          description: A shell command that runs once, before the cases.
          type:
          - string
          - "null"
        compileTimeLimit:
          description: Seconds of wall time for `compile`; 30 by default, or what the language needs.
          format: double
          minimum: 0.001
          type:
          - number
          - "null"
        cpuTimeLimit:
          description: Seconds of CPU time for each case.
          format: double
          minimum: 0.001
          type:
          - number
          - "null"
        environment:
          additionalProperties:
            type: string
          description: Variables for `compile` and the cases.
          propertyNames:
            type: string
          type:
          - object
          - "null"
        executionEnvironmentId:
          oneOf:
          - $ref: "#/components/schemas/EnvironmentId"
            description: >-
              Required without `language`. With it, the default is the lowest id that serves
              the language.
          - type: "null"
        expectedOutput:
          description: The expected output of the only case, when there are no `cases`.
          type:
          - string
          - "null"
        files:
          items:
            $ref: "#/components/schemas/RunFile"
          type:
          - array
          - "null"
        key:
          description: A token's runs with the same key go one at a time.
          type:
          - string
          - "null"
        language:
          description: >-
            An id or alias of the catalogue. It supplies `executionEnvironmentId`,
            `compile` and `command`.
          type:
          - string
          - "null"
        memoryLimit:
          description: >-
            Megabytes for each case, at most the environment's. The compiler gets the
            environment's.
          maximum: 4294967295
          minimum: 4
          type:
          - integer
          - "null"
        metadata:
          description: Comes back with the result.
          type:
          - object
          - "null"
        normalize:
          description: |-
            Drops a byte-order mark and reads CRLF as LF in `source`, `text` files, `stdin` and `expectedOutput`. On by
            default with `language`.
          type:
          - boolean
          - "null"
        notBefore:
          format: date-time
          type:
          - string
          - "null"
        outputLimit:
          description: Bytes of stdout for each case, at most the server's limit.
          format: int64
          minimum: 1
          type:
          - integer
          - "null"
        priority:
          description: 1 to 100, higher first; 50 by default.
          maximum: 100
          minimum: 1
          type:
          - integer
          - "null"
        source:
          description: The program's text, stored under the language's usual name.
          type:
          - string
          - "null"
        stdin:
          description: The input of the only case, when there are no `cases`.
          type:
          - string
          - "null"
        stopOnFailure:
          description: The cases after the first one that fails get the verdict `skipped`.
          type:
          - boolean
          - "null"
        timeLimit:
          description: Seconds of wall time for each case; 10 by default.
          format: double
          minimum: 0.001
          type:
          - number
          - "null"
        tolerance:
          description: "With `tokens`: how far a number may be off, absolutely up to 1 and relatively beyond."
          format: double
          maximum: 1000000000
          minimum: 0
          type:
          - number
          - "null"
      type: object
    RunStatus:
      description: Where a run is in its life.
      enum:
      - queued
      - running
      - done
      - failed
      - cancelled
      type: string
    RunSummary:
      description: A run without its outputs.
      properties:
        attempts:
          description: Deliveries to a worker.
          maximum: 4294967295
          minimum: 0
          type: integer
        callback:
          oneOf:
          - $ref: "#/components/schemas/Callback"
          - type: "null"
        error:
          description: Why the last delivery failed, unless the run is `done`.
          type:
          - string
          - "null"
        executionEnvironmentId:
          $ref: "#/components/schemas/EnvironmentId"
        finishedAt:
          format: date-time
          type:
          - string
          - "null"
        id:
          type: string
        key:
          type:
          - string
          - "null"
        metadata:
          type:
          - object
          - "null"
        owner:
          description: The name of the token that submitted it.
          type: string
        priority:
          maximum: 4294967295
          minimum: 0
          type: integer
        queuedAt:
          format: date-time
          type: string
        retriedAs:
          description: The id of the run that last retried this one.
          type:
          - string
          - "null"
        startedAt:
          format: date-time
          type:
          - string
          - "null"
        status:
          $ref: "#/components/schemas/RunStatus"
        verdict:
          oneOf:
          - $ref: "#/components/schemas/Verdict"
            description: The first verdict that is not `ok`. Only a run that is `done` has one.
          - type: "null"
      required:
      - id
      - status
      - attempts
      - executionEnvironmentId
      - owner
      - priority
      - queuedAt
      type: object
    Runner:
      description: A runner, for admins.
      properties:
        attributes:
          additionalProperties:
            type: string
          description: "From the backend: a job id, a partition, GPUs."
          propertyNames:
            type: string
          type: object
        createdAt:
          format: date-time
          type: string
        executionEnvironmentId:
          $ref: "#/components/schemas/EnvironmentId"
        id:
          $ref: "#/components/schemas/RunnerId"
        idleBehavior:
          $ref: "#/components/schemas/IdleBehavior"
        lastActivityAt:
          format: date-time
          type: string
        node:
          type:
          - string
          - "null"
        owner:
          description: The name of the token that holds its lease.
          type:
          - string
          - "null"
        reason:
          description: Why it cannot be used yet, or any more.
          type:
          - string
          - "null"
        runningExecutions:
          maximum: 4294967295
          minimum: 0
          type: integer
        state:
          $ref: "#/components/schemas/RunnerState"
      required:
      - id
      - executionEnvironmentId
      - state
      - idleBehavior
      - attributes
      - createdAt
      - lastActivityAt
      - runningExecutions
      type: object
    RunnerId:
      description: |-
        `<environment>-<uuid>`, or `trial-<uuid>` for the runner that tries out an update.

        It holds only lower-case letters, digits and dashes, so it is safe in a path, a URL or a name.
      type: string
    RunnerList:
      properties:
        runners:
          items:
            $ref: "#/components/schemas/Runner"
          type: array
      required:
      - runners
      type: object
    RunnerState:
      description: A runner's state, as admins see it.
      enum:
      - booting
      - idle
      - leased
      - released
      - stopping
      - unknown
      type: string
    ServedLanguage:
      description: A language in one environment.
      properties:
        command:
          description: The shell command that runs it.
          type: string
        compile:
          description: The shell command that compiles or checks a source with that name.
          type:
          - string
          - "null"
        executionEnvironmentId:
          $ref: "#/components/schemas/EnvironmentId"
        id:
          type: string
        name:
          type: string
        sourceName:
          description: The name under which a run's `source` is stored.
          type: string
        suffixes:
          description: The endings of its source files, without the dot.
          items:
            type: string
          type: array
        variables:
          additionalProperties:
            type: string
          description: The variables that those commands need.
          propertyNames:
            type: string
          type: object
        version:
          type: string
      required:
      - id
      - name
      - version
      - executionEnvironmentId
      - suffixes
      - sourceName
      - command
      - variables
      type: object
    SignIn:
      properties:
        code:
          description: "From the link that `serve --demo` prints: `/#code=…`."
          type: string
      required:
      - code
      type: object
    StateCounts:
      description: Runners in each state.
      properties:
        booting:
          maximum: 4294967295
          minimum: 0
          type: integer
        idle:
          maximum: 4294967295
          minimum: 0
          type: integer
        leased:
          maximum: 4294967295
          minimum: 0
          type: integer
        released:
          maximum: 4294967295
          minimum: 0
          type: integer
        stopping:
          maximum: 4294967295
          minimum: 0
          type: integer
        unknown:
          maximum: 4294967295
          minimum: 0
          type: integer
      required:
      - booting
      - idle
      - leased
      - released
      - stopping
      - unknown
      type: object
    StepResult:
      description: How the compiler or a case ended, and what it printed.
      properties:
        cause:
          oneOf:
          - $ref: "#/components/schemas/Verdict"
            description: The limit that made a compiler's verdict `compile_error`.
          - type: "null"
        cpuTimeMs:
          format: int64
          minimum: 0
          type: integer
        exitCode:
          description: 128 plus the signal's number, if one ended it.
          maximum: 4294967295
          minimum: 0
          type: integer
        memoryKb:
          description: The peak memory of its processes, as the limit counts it.
          format: int64
          minimum: 0
          type: integer
        message:
          description: Why the verdict is not `ok`.
          type:
          - string
          - "null"
        processesLeftBehind:
          description: How many processes outlived the command, and were killed. They cost no verdict.
          maximum: 4294967295
          minimum: 0
          type:
          - integer
          - "null"
        signal:
          type:
          - string
          - "null"
        stderr:
          type: string
        stdout:
          type: string
        truncated:
          description: "`stdout` or `stderr` is not all that was printed."
          type: boolean
        verdict:
          $ref: "#/components/schemas/Verdict"
        wallTimeMs:
          format: int64
          minimum: 0
          type: integer
      required:
      - verdict
      - exitCode
      - stdout
      - stderr
      - wallTimeMs
      - cpuTimeMs
      - memoryKb
      type: object
    Token:
      allOf:
      - $ref: "#/components/schemas/Caps"
      - properties:
          createdAt:
            description: Absent for the tokens that the server itself provides.
            format: date-time
            type:
            - string
            - "null"
          name:
            type: string
          role:
            $ref: "#/components/schemas/Role"
        required:
        - name
        - role
        type: object
      description: What is known of a token, without its secret.
    TokenList:
      properties:
        tokens:
          items:
            $ref: "#/components/schemas/Token"
          type: array
      required:
      - tokens
      type: object
    TokenRequest:
      additionalProperties: false
      description: >-
        Only a client takes caps. An unknown field is refused, since a misspelt cap
        would not apply.
      properties:
        environments:
          items:
            $ref: "#/components/schemas/EnvironmentId"
          maxItems: 1000
          type:
          - array
          - "null"
        maxPriority:
          maximum: 100
          minimum: 1
          type:
          - integer
          - "null"
        maxQueuedRuns:
          maximum: 1000000
          minimum: 0
          type:
          - integer
          - "null"
        maxRunners:
          maximum: 1000000
          minimum: 0
          type:
          - integer
          - "null"
        name:
          example: codeocean
          pattern: ^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$
          type: string
        privilegedExecution:
          type:
          - boolean
          - "null"
        requestsPerSecond:
          maximum: 1000000
          minimum: 1
          type:
          - integer
          - "null"
        role:
          oneOf:
          - $ref: "#/components/schemas/Role"
          - type: "null"
      required:
      - name
      type: object
    Toleration:
      additionalProperties: false
      description: A Kubernetes toleration.
      properties:
        effect:
          type:
          - string
          - "null"
        key:
          type:
          - string
          - "null"
        operator:
          type:
          - string
          - "null"
        tolerationSeconds:
          maximum: 4294967295
          minimum: 0
          type:
          - integer
          - "null"
        value:
          type:
          - string
          - "null"
      type: object
    Toolchain:
      description: The language of a run, and the version that graded it.
      properties:
        language:
          type: string
        version:
          description: "`null` if the environment does not list its `languages`."
          type:
          - string
          - "null"
      required:
      - language
      type: object
    Verdict:
      description: The grade of a step or of a whole run.
      enum:
      - ok
      - wrong_answer
      - runtime_error
      - time_limit
      - memory_limit
      - output_limit
      - compile_error
      - skipped
      type: string
    WarmUp:
      additionalProperties: false
      description: A time during which the pool holds at least `poolSize` runners.
      properties:
        from:
          format: date-time
          type: string
        poolSize:
          maximum: 100000
          minimum: 0
          type: integer
        until:
          format: date-time
          type: string
      required:
      - from
      - until
      - poolSize
      type: object
  securitySchemes:
    bearer:
      scheme: bearer
      type: http
    poseidonToken:
      in: header
      name: Poseidon-Token
      type: apiKey
