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
- description: A learner's files, kept from one lease to the next
  name: Workspaces
- description: A web page that a runner serves, for a browser
  name: Previews
- description: Submissions that are queued, run and graded
  name: Runs
- description: Cases, limits and judging, stored once for many runs
  name: Problems
- description: What happens, as it happens
  name: Events
- description: Who may do what
  name: Tokens
paths:
  /api/v1/environment-updates:
    get:
      description: >-
        Those under way, and each environment's last one since this server started,
        whether or not its caller waited.
      operationId: list_environment_updates
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/EnvironmentUpdateList"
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
      summary: See how updates of environments are going
      tags:
      - Environments
  /api/v1/events:
    get:
      description: |-
        Server-sent events of the types `runner`, `execution`, `run`, `eviction`, `environment` and `workspace`. A client
        hears its own. One of the type `missed` stands for events that the history no longer holds.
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
      - description: "With `*`, only create: never replace"
        in: header
        name: If-None-Match
        required: false
        schema:
          pattern: ^\*$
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
          description: >-
            The environment does not have the `ETag` in `If-Match`, or exists despite
            `If-None-Match`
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
  /api/v1/problems:
    get:
      operationId: list_problems
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/ProblemList"
          description: Its own, and those shared with it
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
      summary: List the problems that this token may submit to
      tags:
      - Problems
  "/api/v1/problems/{id}":
    delete:
      operationId: delete_problem
      parameters:
      - in: path
        name: id
        required: true
        schema:
          type: string
      responses:
        "204":
          description: Its results stay, and its unfinished runs are still graded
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
          description: There is no such problem, or it is not shared with this token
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
      summary: Delete a problem
      tags:
      - Problems
    get:
      operationId: get_problem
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
                $ref: "#/components/schemas/ProblemDetails"
          description: A token that it is shared with sees no cases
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
          description: There is no such problem, or it is not shared with this token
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
      summary: Read a problem's limits, warnings and cases
      tags:
      - Problems
    patch:
      operationId: change_problem
      parameters:
      - in: path
        name: id
        required: true
        schema:
          type: string
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/ProblemChanges"
        required: true
      responses:
        "204":
          description: Stored; new limits make a new version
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
          description: There is no such problem, or it is not shared with this token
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
          description: The token has stored as much as it may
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
      summary: Change a problem's sharing or limits, without sending its data again
      tags:
      - Problems
    put:
      operationId: put_problem
      parameters:
      - description: "For a package: tokens that may submit to it"
        in: query
        name: sharedWith
        required: false
        schema:
          items:
            type: string
          type: array
      - description: "For a package: patterns of a submission's files"
        in: query
        name: accept
        required: false
        schema:
          items:
            type: string
          type: array
      - description: "For a package: where it is graded"
        in: query
        name: executionEnvironmentId
        required: false
        schema:
          maximum: 4294967295
          minimum: 0
          type: integer
      - description: "For a package: seconds, in place of its time limit"
        in: query
        name: cpuTimeLimit
        required: false
        schema:
          format: double
          type: number
      - description: "For a package: with false, text keeps its exact bytes"
        in: query
        name: normalize
        required: false
        schema:
          type: boolean
      - in: path
        name: id
        required: true
        schema:
          type: string
      requestBody:
        content:
          application/json:
            example:
              cases:
              - expectedOutput: |
                  3
                hidden: true
                stdin: |
                  1 2
              cpuTimeLimit: 1
            schema:
              $ref: "#/components/schemas/RunRequest"
          application/zip:
            schema:
              type: string
        description: A run's fields without a submission, or a package in the ICPC format
        required: true
      responses:
        "201":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/ProblemSummary"
          description: The problem is new
        "204":
          description: This is now its newest version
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
          description: The token has stored as much as it may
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
      summary: Store a problem, or a new version of it
      tags:
      - Problems
  "/api/v1/problems/{id}/cases/{n}/{part}":
    get:
      operationId: get_problem_case
      parameters:
      - in: path
        name: id
        required: true
        schema:
          type: string
      - description: The case's position, counted from 1
        in: path
        name: "n"
        required: true
        schema:
          maximum: 4294967295
          minimum: 0
          type: integer
      - in: path
        name: part
        required: true
        schema:
          description: One of the two texts of a case.
          enum:
          - stdin
          - expectedOutput
          type: string
      responses:
        "200":
          content:
            application/octet-stream:
              schema:
                type: string
          description: The exact bytes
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
          description: There is no such problem or case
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
      summary: Read a case's input or answer
      tags:
      - Problems
  "/api/v1/problems/{id}/regrade":
    post:
      operationId: regrade_problem
      parameters:
      - description: Leave out those that the newest version has graded
        in: query
        name: outdated
        required: false
        schema:
          type: boolean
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
                $ref: "#/components/schemas/RetriedRuns"
          description: The new runs are on disk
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
          description: There is no such problem, or it is not shared with this token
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
      summary: Grade each submission again, against the newest version
      tags:
      - Problems
  "/api/v1/problems/{id}/results":
    get:
      description: >-
        The problem's owner and admins get those of every token, and another token its
        own.
      operationId: get_results
      parameters:
      - description: "`json` (the default), or `csv` for a spreadsheet"
        in: query
        name: format
        required: false
        schema:
          type: string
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
                $ref: "#/components/schemas/ProblemResults"
            text/csv:
              schema:
                type: string
          description: In the order of arrival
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
          description: The token has no such problem, and no runs of it
        "409":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The results have more than 64 MiB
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
      summary: Read the latest result of each submission
      tags:
      - Problems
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
  /api/v1/queue/retry:
    post:
      operationId: retry_failed_runs
      parameters:
      - description: Only this environment's
        in: query
        name: executionEnvironmentId
        required: false
        schema:
          $ref: "#/components/schemas/EnvironmentId"
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/RetriedRuns"
          description: How many were queued, and why others were not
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
      summary: Queue every failed run again
      tags:
      - Runs
  /api/v1/ready:
    get:
      operationId: ready
      responses:
        "204":
          description: It is active, and its backend and its queue are healthy
        "503":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: >-
            It is starting, stopping or the standby, its backend is unreachable or
            unhealthy, or it cannot grade or keep runs
      security:
      - {}
      summary: Check that the server can lease runners and grade runs
      tags:
      - Status
  /api/v1/runners:
    get:
      operationId: list_runners
      parameters:
      - description: Part of an id, a workspace's name or a value in `metadata`, in any letter case
        in: query
        name: search
        required: false
        schema:
          type: string
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/RunnerList"
          description: Runners in every state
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
        "409":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The workspace is in use by the lease of `runnerId`
        "413":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: >-
            The body passes a limit, or the workspace does not fit into this environment's
            runners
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
      description: |-
        The runner is destroyed unless it is held. With `inspect` an admin destroys any runner. A workspace
        is saved before the answer.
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
      description: |-
        The command starts when the socket at `websocketUrl` opens. With `wait` it starts at once, and the answer has its
        output and its end.
      operationId: execute
      parameters:
      - description: The runner's id.
        in: path
        name: id
        required: true
        schema:
          type: string
      - description: Run it without a socket. Hanging up kills it
        in: query
        name: wait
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
                $ref: "#/components/schemas/ExecutionAnswer"
          description: Where to connect or, with `wait`, what came of it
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
          description: "With `mergeOutput` or `detach`: the runner's agent is of an earlier release"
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
  "/api/v1/runners/{id}/executions":
    get:
      description: Those that run, oldest first. Asking does not count as activity.
      operationId: list_executions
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
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/ExecutionList"
          description: The executions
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
        "409":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The runner's agent is of an earlier release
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
      summary: List executions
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
      - description: As `execute` gave it.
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
  "/api/v1/runners/{id}/executions/{executionId}/attach":
    post:
      description: >-
        The socket replays the last 256 KiB of output, and then follows. It evicts
        nobody, and closing it kills nothing.
      operationId: attach
      parameters:
      - description: The runner's id.
        in: path
        name: id
        required: true
        schema:
          type: string
      - description: As `execute` gave it.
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
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/AttachRequest"
        required: true
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Attachment"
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
        "404":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The runner has no such execution, or no longer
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
          description: The runner's agent is of an earlier release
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
      summary: Attach to an execution
      tags:
      - Executions
  "/api/v1/runners/{id}/files":
    get:
      description: Links are not followed.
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
      - description: Include dot files
        in: query
        name: hidden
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
        "409":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: "With `hidden`: the runner's agent is of an earlier release"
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
        Unless `owner` and `mode` say otherwise, files belong to root with mode 0744, and directories with mode 1777.
        If one cannot be written the others still are, and the answer is 500.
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
  "/api/v1/runners/{id}/files/archive":
    get:
      description: >-
        A tar with dot files, links, modes and owners. What the reader may not read is
        left out.
      operationId: download_archive
      parameters:
      - description: The runner's id.
        in: path
        name: id
        required: true
        schema:
          type: string
      - description: The directory; the workspace unless given
        in: query
        name: path
        required: false
        schema:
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
            application/x-tar: {}
          description: The tar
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
        "409":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The runner's agent is of an earlier release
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
          description: The path is missing, unreadable or not a directory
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
      summary: Download a directory
      tags:
      - Files
    put:
      description: |-
        Unpacks a tar, which may be compressed with gzip, as it arrives. It stops at the first member that is refused,
        and names it. The members before that one stay.
      operationId: upload_archive
      parameters:
      - description: The runner's id.
        in: path
        name: id
        required: true
        schema:
          type: string
      - description: The directory, which is made if it is missing; the workspace unless given
        in: query
        name: path
        required: false
        schema:
          type: string
      - description: >-
          Whose the members are. Without it they are root's, but for those that the tar
          gives to `user`
        in: query
        name: owner
        required: false
        schema:
          $ref: "#/components/schemas/FileOwner"
      - description: Also reach a held runner that has no lease. For admins.
        in: query
        name: inspect
        required: false
        schema:
          default: false
          type: boolean
      requestBody:
        content:
          application/x-tar:
            schema:
              description: A tar.
              format: binary
              type: string
        required: true
      responses:
        "204":
          description: All is unpacked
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
          description: >-
            A member meets a directory or a link, or the runner's agent is of an earlier
            release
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
          description: A member passes the disk limit, or the archive one of the server's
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
      summary: Upload a directory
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
      - description: "With `run`: refuse if the runner would then be destroyed, or its lease drained"
        in: query
        name: keepRunner
        required: false
        schema:
          type: boolean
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
        "412":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: "With `keepRunner`: the runner would not be kept, and nothing has changed"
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
  "/api/v1/runners/{id}/previews":
    post:
      description: >-
        The URL carries a browser's HTTP and WebSockets to a port in the runner, with
        or without `networkAccess`.
      operationId: create_preview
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
              $ref: "#/components/schemas/PreviewRequest"
        required: true
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/WebPreview"
          description: Where a browser finds the port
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
          description: The server has no listener for previews, or this runner can have none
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
      summary: Get a preview's URL
      tags:
      - Previews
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
      - description: "With `resumeUrl`: the offset of the next output byte"
        in: query
        name: offset
        required: false
        schema:
          format: int64
          minimum: 0
          type: integer
      - description: "With `tidepool.v1`: 32 random hexadecimal digits. With the same ones, a used ticket resumes its execution"
        in: query
        name: retryKey
        required: false
        schema:
          type: string
      - description: "With `tidepool.v1`: tell how much input the program took"
        in: query
        name: stdinAcks
        required: false
        schema:
          type: boolean
      - description: "With `tidepool.v1`: the client resumes by itself, so a stopping server need not wait for it"
        in: query
        name: resumes
        required: false
        schema:
          type: boolean
      - description: >-
          In place of a 4xx, which a browser hides from scripts, open the socket and
          close it with 4000 plus that status
        in: query
        name: closeCodes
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
        "429":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The execution has too many viewers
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
      - in: query
        name: verdict
        required: false
        schema:
          $ref: "#/components/schemas/Verdict"
      - description: Its owner sees the runs of every token
        in: query
        name: problem
        required: false
        schema:
          type: string
      - in: query
        name: executionEnvironmentId
        required: false
        schema:
          maximum: 4294967295
          minimum: 0
          type: integer
      - description: A part of the key or of a value in `metadata`, or 6 or more characters of the id
        in: query
        name: search
        required: false
        schema:
          type: string
      - description: Leave out the runs that were retried or regraded
        in: query
        name: latest
        required: false
        schema:
          type: boolean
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
      - description: "With `wait`: show hidden cases, if the caller may see them"
        in: query
        name: reveal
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
          description: The run is on disk; with `wait`, it did not end in time or cannot be read now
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
          description: There is no such environment or problem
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
      - description: Show hidden cases, to the problem's owner or an admin
        in: query
        name: reveal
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
  "/api/v1/runs/{id}/cases":
    get:
      description: For the owner of the run's problem (without one, of the run) and admins.
      operationId: get_run_setup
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
                $ref: "#/components/schemas/RunSetup"
          description: With what the language and the problem supply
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
        "409":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The run came through a foreign API
        "410":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The request has been dropped, or the problem has changed since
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
      summary: Read each case's command, files and limits
      tags:
      - Runs
  "/api/v1/runs/{id}/cases/{n}/stderr":
    get:
      operationId: get_case_stderr
      parameters:
      - in: path
        name: id
        required: true
        schema:
          type: string
      - description: The case's position
        in: path
        name: "n"
        required: true
        schema:
          maximum: 4294967295
          minimum: 1
          type: integer
      - description: Read a hidden case, as the problem's owner or an admin
        in: query
        name: reveal
        required: false
        schema:
          type: boolean
      responses:
        "200":
          content:
            application/octet-stream:
              schema:
                type: string
          description: As much as the result has kept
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
          description: The case is hidden
        "404":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: There is no such run or case, or the run is not done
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
      summary: Read the exact bytes of a case's stderr
      tags:
      - Runs
  "/api/v1/runs/{id}/cases/{n}/stdout":
    get:
      operationId: get_case_stdout
      parameters:
      - in: path
        name: id
        required: true
        schema:
          type: string
      - description: The case's position
        in: path
        name: "n"
        required: true
        schema:
          maximum: 4294967295
          minimum: 1
          type: integer
      - description: Read a hidden case, as the problem's owner or an admin
        in: query
        name: reveal
        required: false
        schema:
          type: boolean
      responses:
        "200":
          content:
            application/octet-stream:
              schema:
                type: string
          description: As much as the result has kept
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
          description: The case is hidden
        "404":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: There is no such run or case, or the run is not done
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
      summary: Read the exact bytes of a case's stdout
      tags:
      - Runs
  "/api/v1/runs/{id}/cases/{n}/{part}":
    get:
      description: For the owner of the run's problem (without one, of the run) and admins.
      operationId: get_case_part
      parameters:
      - in: path
        name: id
        required: true
        schema:
          type: string
      - description: The case's position
        in: path
        name: "n"
        required: true
        schema:
          maximum: 4294967295
          minimum: 1
          type: integer
      - description: "`stdin`, `expectedOutput` or `file`"
        example: stdin
        in: path
        name: part
        required: true
        schema:
          type: string
      - description: "For `file`: one of the case's, or of the run's"
        in: query
        name: path
        required: false
        schema:
          type: string
      responses:
        "200":
          content:
            application/octet-stream:
              schema:
                type: string
          description: The bytes as they were graded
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
          description: There is no such run, case or part
        "409":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The run came through a foreign API
        "410":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The request has been dropped, or the problem has changed since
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
      summary: Read a case's input, its expected output or one of its files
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
        "410":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The request was large, and has been dropped to make room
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
          description: The run has not ended, or it has a problem and has been retried already
        "410":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The request was large, and has been dropped to make room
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
  /api/v1/verifications:
    post:
      description: The package is stored only for that. Hanging up ends the verification.
      operationId: verify_package
      parameters:
      - description: Patterns of a submission's files
        in: query
        name: accept
        required: false
        schema:
          items:
            type: string
          type: array
      - description: Where it is graded
        in: query
        name: executionEnvironmentId
        required: false
        schema:
          maximum: 4294967295
          minimum: 0
          type: integer
      - description: Seconds, in place of its time limit
        in: query
        name: cpuTimeLimit
        required: false
        schema:
          format: double
          type: number
      - description: With false, text keeps its exact bytes
        in: query
        name: normalize
        required: false
        schema:
          type: boolean
      requestBody:
        content:
          application/zip:
            schema:
              type: string
        description: A package in the ICPC format
        required: true
      responses:
        "200":
          content:
            application/x-ndjson:
              schema:
                $ref: "#/components/schemas/VerificationLine"
          description: A line of JSON every second, until the last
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
          description: The token has stored as much as it may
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
      summary: Grade a package's own solutions, and compare their verdicts with their folders'
      tags:
      - Problems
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
  /api/v1/workers:
    get:
      operationId: list_workers
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/WorkerList"
          description: There are none without PostgreSQL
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
      summary: List the workers
      tags:
      - Runs
  /api/v1/workspaces:
    get:
      description: One token's, by name.
      operationId: list_workspaces
      parameters:
      - description: "For admins: the name of another token, whose workspaces are meant."
        in: query
        name: owner
        required: false
        schema:
          type: string
      - description: Only names that follow this one
        in: query
        name: after
        required: false
        schema:
          type: string
      - description: 1000 unless given
        in: query
        name: limit
        required: false
        schema:
          maximum: 1000
          minimum: 1
          type: integer
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/WorkspaceList"
          description: One page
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
      summary: List workspaces
      tags:
      - Workspaces
  "/api/v1/workspaces/{name}":
    delete:
      operationId: delete_workspace
      parameters:
      - description: As the claim gave it.
        in: path
        name: name
        required: true
        schema:
          $ref: "#/components/schemas/WorkspaceName"
      - description: "For admins: the name of another token, whose workspaces are meant."
        in: query
        name: owner
        required: false
        schema:
          type: string
      responses:
        "204":
          description: It is gone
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
          description: This token has no such workspace
        "409":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          description: The lease of `runnerId` has it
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
      summary: Delete a workspace
      tags:
      - Workspaces
    get:
      operationId: get_workspace
      parameters:
      - description: As the claim gave it.
        in: path
        name: name
        required: true
        schema:
          $ref: "#/components/schemas/WorkspaceName"
      - description: "For admins: the name of another token, whose workspaces are meant."
        in: query
        name: owner
        required: false
        schema:
          type: string
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Workspace"
          description: The workspace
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
          description: This token has no such workspace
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
      summary: Get a workspace
      tags:
      - Workspaces
  "/api/v1/workspaces/{name}/archive":
    get:
      description: The kept copy. During a lease that is the one of the latest save.
      operationId: download_workspace
      parameters:
      - description: As the claim gave it.
        in: path
        name: name
        required: true
        schema:
          $ref: "#/components/schemas/WorkspaceName"
      - description: "For admins: the name of another token, whose workspaces are meant."
        in: query
        name: owner
        required: false
        schema:
          type: string
      responses:
        "200":
          content:
            application/x-tar: {}
          description: The tar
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
          description: This token has no such workspace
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
      summary: Download a workspace
      tags:
      - Workspaces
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
    ActivityRule:
      description: What resets a lease's inactivity timer.
      enum:
      - requests
      - input
      type: string
    AttachMode:
      description: What an attached viewer may do.
      enum:
      - watch
      - write
      type: string
    AttachRequest:
      properties:
        mode:
          $ref: "#/components/schemas/AttachMode"
      required:
      - mode
      type: object
    Attachment:
      properties:
        websocketUrl:
          description: >-
            For `tidepool.v1`. It needs no token, and each connection within five minutes
            is one more viewer.
          type: string
      required:
      - websocketUrl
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
    Capacity:
      description: How many learners fit at once, each with a runner and a running program.
      properties:
        bound:
          description: What bounds that number, with the setting that moves it.
          type: string
        learners:
          maximum: 4294967295
          minimum: 0
          type: integer
      required:
      - learners
      - bound
      type: object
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
          feedback:
            description: "Words for the learner: the checker's, or where the output differs and what stood there."
            type:
            - string
            - "null"
          group:
            type:
            - string
            - "null"
          hidden:
            description: >-
              Unless the run is revealed, its streams are empty, its `exitCode` is 0, and it
              has no files and no texts.
            type: boolean
          maxScore:
            description: Left out where a checker may give any score.
            format: double
            type:
            - number
            - "null"
          mismatch:
            oneOf:
            - $ref: "#/components/schemas/Mismatch"
              description: With `reveal`, for a run's first 32 wrong answers that a comparison found.
            - type: "null"
          name:
            type: string
          notes:
            description: The checker's words for the teacher.
            type:
            - string
            - "null"
          score:
            format: double
            type:
            - number
            - "null"
          tests:
            description: Given for a run with `report`.
            items:
              $ref: "#/components/schemas/TestResult"
            type:
            - array
            - "null"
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
    CaseSetup:
      description: What one case is given. Times are in seconds.
      properties:
        arguments:
          description: Words that follow the command.
          items:
            type: string
          type: array
        command:
          description: Given where it is not the run's.
          type:
          - string
          - "null"
        compare:
          $ref: "#/components/schemas/Compare"
          description: How white space counts in a comparison.
        cpuTimeLimit:
          format: double
          type:
          - number
          - "null"
        expectedOutputBytes:
          format: int64
          minimum: 0
          type:
          - integer
          - "null"
        files:
          description: Added to the run's files.
          items:
            $ref: "#/components/schemas/SetupFile"
          type: array
        name:
          type: string
        stdinBytes:
          format: int64
          minimum: 0
          type: integer
        timeLimit:
          format: double
          type: number
      required:
      - name
      - arguments
      - files
      - timeLimit
      - stdinBytes
      - compare
      type: object
    ClaimRequest:
      properties:
        activity:
          oneOf:
          - $ref: "#/components/schemas/ActivityRule"
            description: >-
              With `input`, typing and preview requests reset `inactivityTimeout` too. Output
              never does.
          - type: "null"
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
        metadata:
          description: >-
            Any object of up to 2 KiB as JSON. Admins see it and search it in the list of
            runners.
          type:
          - object
          - "null"
        workspace:
          oneOf:
          - $ref: "#/components/schemas/WorkspaceName"
            description: >-
              The lease starts with this workspace's files, and they are kept when it ends. A
              new name starts empty.
          - type: "null"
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
        workspace:
          $ref: "#/components/schemas/Workspace"
          description: The copy that the lease starts with, if the claim named a workspace.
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
    Dialect:
      description: A foreign API that runs come through.
      enum:
      - jobe
      - judge0
      - piston
      type: string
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
        workers:
          description: |-
            Whether workers may grade its runs, in sandboxes on their own machines. By default they may on the local
            backend, and not on an engine.
          type:
          - boolean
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
        capacity:
          $ref: "#/components/schemas/Capacity"
          description: How many of its learners fit at once, if no other environment has runners.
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
      - capacity
      type: object
    EnvironmentQueue:
      allOf:
      - $ref: "#/components/schemas/QueueCounts"
      - properties:
          reason:
            description: Why its runs get no runner or no worker.
            type:
            - string
            - "null"
          waitsFor:
            $ref: "#/components/schemas/WaitsFor"
            description: What its ready runs wait for, if it has any.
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
        workers:
          description: |-
            Whether workers may grade its runs, in sandboxes on their own machines, without the engine's isolation and
            placement. By default they may on the local backend, and not on an engine.
          type:
          - boolean
          - "null"
      required:
      - image
      type: object
    EnvironmentUpdateList:
      properties:
        updates:
          items:
            $ref: "#/components/schemas/EnvironmentUpdateStatus"
          type: array
      required:
      - updates
      type: object
    EnvironmentUpdateStatus:
      description: An admin's request to create or replace an environment.
      properties:
        cause:
          description: Why it failed.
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
        image:
          type:
          - string
          - "null"
        name:
          description: The environment's name and image after the update. Both are known once it runs.
          type:
          - string
          - "null"
        percent:
          description: How far that step has come, where it can tell.
          maximum: 4294967295
          minimum: 0
          type:
          - integer
          - "null"
        startedAt:
          format: date-time
          type: string
        state:
          $ref: "#/components/schemas/UpdateState"
        step:
          description: What it is doing, or did last.
          type:
          - string
          - "null"
      required:
      - executionEnvironmentId
      - state
      - startedAt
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
        runnerId:
          $ref: "#/components/schemas/RunnerId"
          description: "With 409 for a workspace that is in use: the runner that has it."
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
    Excerpt:
      description: A place in an output, with the text around it.
      properties:
        after:
          description: Up to 20 lines or 1 KiB that start there.
          type: string
        before:
          description: Up to 10 lines or 1 KiB that end at the place.
          type: string
        line:
          description: The place's line, counted from 1.
          format: int64
          minimum: 0
          type: integer
        offset:
          description: The bytes before the place.
          format: int64
          minimum: 0
          type: integer
        reachesEnd:
          description: The output ends with `after`.
          type: boolean
        startsInsideLine:
          description: "`before` starts inside a line."
          type: boolean
      required:
      - offset
      - line
      - before
      - after
      - startsInsideLine
      - reachesEnd
      type: object
    Execution:
      description: An execution that runs.
      properties:
        command:
          description: Its first 4,096 bytes.
          type: string
        executionId:
          format: uuid
          type: string
        startedAt:
          format: date-time
          type: string
      required:
      - executionId
      - command
      - startedAt
      type: object
    ExecutionAnswer:
      oneOf:
      - $ref: "#/components/schemas/PreparedExecution"
      - $ref: "#/components/schemas/FinishedExecution"
    ExecutionEnd:
      description: An execution's end and usage, as the exit message and the event give them.
      properties:
        cpuTimeMs:
          format: int64
          minimum: 0
          type: integer
        exitCode:
          maximum: 4294967295
          minimum: 0
          type:
          - integer
          - "null"
        memoryKb:
          format: int64
          minimum: 0
          type: integer
        message:
          type:
          - string
          - "null"
        reason:
          description: "`exited`, `signalled`, `time_limit`, `memory_limit`, `runner_gone` or `error`."
          type: string
        runnerHeld:
          description: "True with `runner_gone` where only the lease has ended: the runner is held, and an admin still reaches it."
          type: boolean
        signal:
          type:
          - string
          - "null"
        wallTimeMs:
          format: int64
          minimum: 0
          type: integer
      required:
      - reason
      - wallTimeMs
      - cpuTimeMs
      - memoryKb
      type: object
    ExecutionList:
      properties:
        executions:
          items:
            $ref: "#/components/schemas/Execution"
          type: array
      required:
      - executions
      type: object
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
        detach:
          description: The program outlives its sockets, until it ends, its time limit or its lease.
          type:
          - boolean
          - "null"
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
        mergeOutput:
          description: Stderr goes where stdout does, in the order written.
          type:
          - boolean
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
        stdin:
          description: "With `wait`: the whole input."
          type:
          - string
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
          description: >-
            False gives plain pipes in place of a terminal. It is true unless given, but
            false with `wait`.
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
    FileAccess:
      description: What the program may do with a file.
      enum:
      - learner
      - readonly
      type: string
    FileCopy:
      properties:
        content:
          description: Base64. Absent means empty.
          format: byte
          type:
          - string
          - "null"
        mode:
          description: Octal, such as `0755`. By default 0744 for a file, and 1777 for a directory.
          pattern: ^0*1?[0-7]{1,3}$
          type:
          - string
          - "null"
        owner:
          oneOf:
          - $ref: "#/components/schemas/FileOwner"
          - type: "null"
        path:
          $ref: "#/components/schemas/FilePath"
          description: One that ends in `/` is a directory.
        text:
          description: The content as text, in place of `content`.
          type:
          - string
          - "null"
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
    FileOwner:
      description: Whose an uploaded file is. The learner, `user`, can change only its own.
      enum:
      - user
      - root
      type: string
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
        owner:
          oneOf:
          - $ref: "#/components/schemas/FileOwner"
            description: For the entries that name none. `root` unless given.
          - type: "null"
      type: object
    FinishedExecution:
      allOf:
      - $ref: "#/components/schemas/ExecutionEnd"
      - properties:
          stderr:
            type: string
          stdout:
            type: string
          truncated:
            description: >-
              Whether a stream was cut at `TIDEPOOL_LIMITS_WAIT_OUTPUT`, or at 64 KiB for
              lack of `TIDEPOOL_LIMITS_WAIT_MEMORY`.
            type: boolean
        required:
        - stdout
        - stderr
        - truncated
        type: object
      description: What a command wrote, and how it ended. Bytes that are not UTF-8 become U+FFFD.
    GroupResult:
      description: The result of a group of cases.
      properties:
        maxScore:
          description: Left out where a checker may give any score.
          format: double
          type:
          - number
          - "null"
        name:
          type: string
        score:
          format: double
          type: number
        verdict:
          $ref: "#/components/schemas/Verdict"
      required:
      - name
      - verdict
      - score
      type: object
    GroupScore:
      description: How a group's score follows from its cases.
      enum:
      - all
      - sum
      - min
      type: string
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
    JudgedBy:
      description: What decides a case's verdict.
      enum:
      - comparison
      - checker
      - interactor
      - report
      type: string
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
    Mismatch:
      description: The first place at which a case's stdout is not the expected output.
      properties:
        actual:
          $ref: "#/components/schemas/Excerpt"
        expected:
          $ref: "#/components/schemas/Excerpt"
      required:
      - expected
      - actual
      type: object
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
    PreparationState:
      description: >-
        How far an environment is with a language's prepared files. Until they are
        `ready`, compilers do without.
      enum:
      - pending
      - running
      - ready
      - failed
      - "off"
      type: string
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
    PreviewRequest:
      properties:
        port:
          description: On the runner's loopback. Nothing needs to listen there yet.
          example: 5000
          maximum: 65535
          minimum: 1
          type: integer
      required:
      - port
      type: object
    ProblemCase:
      description: A case without its data.
      properties:
        expectedOutputBytes:
          format: int64
          minimum: 0
          type:
          - integer
          - "null"
        group:
          type:
          - string
          - "null"
        hidden:
          type: boolean
        name:
          type: string
        stdinBytes:
          format: int64
          minimum: 0
          type: integer
      required:
      - name
      - hidden
      - stdinBytes
      type: object
    ProblemChanges:
      additionalProperties: false
      description: >-
        What can be changed without sending a problem's data again. A field that is
        absent stays as it is.
      example:
        cpuTimeLimit: 2
      properties:
        cpuTimeLimit:
          description: Seconds of CPU time for each case. The limit on wall time becomes twice that.
          format: double
          minimum: 0.001
          type:
          - number
          - "null"
        sharedWith:
          description: >-
            The names of further tokens that may list the problem and submit to it. It is
            no part of the version.
          items:
            type: string
          type:
          - array
          - "null"
        stopOnFailure:
          description: The cases after the first one that fails are skipped.
          type:
          - boolean
          - "null"
      type: object
    ProblemDetails:
      allOf:
      - $ref: "#/components/schemas/ProblemSummary"
      - properties:
          accept:
            description: Patterns for the files that a submission may bring; `null` for any.
            items:
              type: string
            type:
            - array
            - "null"
          cases:
            description: For the owner and admins.
            items:
              $ref: "#/components/schemas/ProblemCase"
            type:
            - array
            - "null"
          cpuTimeLimit:
            format: double
            type:
            - number
            - "null"
          executionEnvironmentId:
            oneOf:
            - $ref: "#/components/schemas/EnvironmentId"
              description: "`null` if the submission's language chooses it."
            - type: "null"
          hasCommand:
            description: It has a command of its own, so a submission needs no language.
            type: boolean
          hasDefaultTimeLimit:
            description: The package gives no time limit, and none has been set since.
            type: boolean
          judgedBy:
            $ref: "#/components/schemas/JudgedBy"
          languages:
            description: The languages that it takes; any if the list is empty.
            items:
              type: string
            type: array
          memoryLimit:
            oneOf:
            - $ref: "#/components/schemas/Megabytes"
              description: "`null` if the environment decides."
            - type: "null"
          timeLimit:
            format: double
            type: number
          warnings:
            description: The values that do not apply as they are written.
            items:
              type: string
            type: array
        required:
        - languages
        - hasCommand
        - judgedBy
        - timeLimit
        - hasDefaultTimeLimit
        - warnings
        type: object
      description: A problem, with what a submission must know. Times are in seconds.
    ProblemList:
      description: The problems that a token may submit to, in the order of their ids.
      properties:
        problems:
          items:
            $ref: "#/components/schemas/ProblemSummary"
          type: array
      required:
      - problems
      type: object
    ProblemResult:
      allOf:
      - $ref: "#/components/schemas/RunSummary"
      - properties:
          submittedAt:
            description: When the submission first arrived. A regraded run was queued later.
            format: date-time
            type: string
        required:
        - submittedAt
        type: object
      description: A submission's latest run.
    ProblemResults:
      description: A problem's submissions, in the order of their arrival.
      properties:
        results:
          items:
            $ref: "#/components/schemas/ProblemResult"
          type: array
      required:
      - results
      type: object
    ProblemSummary:
      description: A problem without its content.
      properties:
        bytes:
          description: The size of its data.
          format: int64
          minimum: 0
          type: integer
        caseCount:
          minimum: 0
          type: integer
        id:
          type: string
        name:
          description: A package's title.
          type:
          - string
          - "null"
        owner:
          description: The name of the token that made it.
          type: string
        sharedWith:
          description: For the owner and admins.
          items:
            type: string
          type:
          - array
          - "null"
        updatedAt:
          description: When this version was stored.
          format: date-time
          type: string
        version:
          description: The SHA-256 of all that decides its grades.
          type: string
      required:
      - id
      - version
      - owner
      - caseCount
      - bytes
      - updatedAt
      type: object
    Protocol:
      description: How a checker or an interactor is called, and how it answers.
      enum:
      - icpc
      - testlib
      type: string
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
            description: The places of the server and of the workers that take runs.
            minimum: 0
            type: integer
          stalled:
            description: >-
              Why no run starts although the queue is enabled. It goes on by itself when the
              cause has gone.
            type:
            - string
            - "null"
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
    ReportFormat:
      description: The formats of test reports.
      enum:
      - junit
      - tap
      type: string
    RetriedRuns:
      description: What came of retrying many runs. Each old run names its new one in `retriedAs`.
      properties:
        refusals:
          description: The first 100 of those.
          items:
            $ref: "#/components/schemas/RetryRefusal"
          type: array
        refused:
          description: The number of runs that could not be queued again, and stay as they are.
          format: int64
          minimum: 0
          type: integer
        retried:
          description: The number of new runs.
          format: int64
          minimum: 0
          type: integer
      required:
      - retried
      - refused
      - refusals
      type: object
    RetryRefusal:
      description: Why a run was not queued again.
      properties:
        id:
          type: string
        message:
          type: string
      required:
      - id
      - message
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
        group:
          description: The name of one of `groups`.
          type:
          - string
          - "null"
        hidden:
          description: >-
            Results tell its verdict, score and usage, and nothing that it read, printed or
            wrote.
          type:
          - boolean
          - "null"
        name:
          description: By default its position, counted from 1.
          type:
          - string
          - "null"
        points:
          description: 1 by default. With `report`, by default one for each test.
          format: double
          maximum: 1000000000
          minimum: 0
          type:
          - number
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
    RunChecker:
      additionalProperties: false
      description: A checker or an interactor. It runs in a runner of its own.
      properties:
        arguments:
          items:
            type: string
          type:
          - array
          - "null"
        command:
          description: The protocol's paths follow it, and then `arguments`.
          type:
          - string
          - "null"
        compile:
          type:
          - string
          - "null"
        files:
          items:
            $ref: "#/components/schemas/RunFile"
          type:
          - array
          - "null"
        language:
          description: An id or alias of the catalogue. It supplies `compile` and `command`.
          type:
          - string
          - "null"
        protocol:
          $ref: "#/components/schemas/Protocol"
        source:
          type:
          - string
          - "null"
        timeLimit:
          description: >-
            Seconds for each case; 60 by default. An interactor gets the program's time on
            top.
          format: double
          minimum: 0.001
          type:
          - number
          - "null"
      required:
      - protocol
      type: object
    RunFile:
      additionalProperties: false
      description: A file or directory to put into the workspace.
      properties:
        access:
          oneOf:
          - $ref: "#/components/schemas/FileAccess"
          - type: "null"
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
    RunGroup:
      additionalProperties: false
      description: Cases that are scored together.
      properties:
        name:
          type: string
        points:
          description: What the group is worth. By default, what its cases are.
          format: double
          maximum: 1000000000
          minimum: 0
          type:
          - number
          - "null"
        requires:
          description: >-
            Groups whose cases all come earlier. Unless all of those pass, this group's are
            skipped.
          items:
            type: string
          type:
          - array
          - "null"
        score:
          oneOf:
          - $ref: "#/components/schemas/GroupScore"
          - type: "null"
      required:
      - name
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
        groups:
          default: []
          items:
            $ref: "#/components/schemas/GroupResult"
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
      example:
        cases:
        - expectedOutput: |
            3
          stdin: |
            1 2
        language: python
        metadata:
          student: s1024
        source: print(sum(map(int, input().split())))
      properties:
        accept:
          description: "Only in a problem: patterns for the files that a submission may bring."
          items:
            type: string
          type:
          - array
          - "null"
        callbackUrl:
          description: "A webhook: the result is posted there. Its host must be on the server's allow-list."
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
        checker:
          oneOf:
          - $ref: "#/components/schemas/RunChecker"
            description: Judges each case's output, instead of `compare`.
          - type: "null"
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
        groups:
          description: Cases that are scored together.
          items:
            $ref: "#/components/schemas/RunGroup"
          type:
          - array
          - "null"
        interactor:
          oneOf:
          - $ref: "#/components/schemas/RunChecker"
            description: >-
              Talks with the program over its stdin and stdout. A case's `stdin` is the
              interactor's input.
          - type: "null"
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
        maxPasses:
          description: >-
            Lets an `icpc` checker or interactor ask for further passes of a case, up to
            this many in all.
          maximum: 100
          minimum: 2
          type:
          - integer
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
            default with `language` or `problem`.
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
        problem:
          description: The id of a stored problem, which supplies cases, limits and judging.
          type:
          - string
          - "null"
        report:
          oneOf:
          - $ref: "#/components/schemas/TestReport"
            description: Judges each case by the report of a test framework.
          - type: "null"
        sharedWith:
          description: "Only in a problem: the names of further tokens that may list it and submit to it. Without it, they stay."
          items:
            type: string
          type:
          - array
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
    RunSetup:
      description: What a run's cases are given, with all that its language and its problem supply.
      properties:
        cases:
          items:
            $ref: "#/components/schemas/CaseSetup"
          type: array
        command:
          description: The shell command of the cases that have none of their own.
          type: string
        compile:
          description: The shell command that runs once, first.
          type:
          - string
          - "null"
        files:
          description: What every case finds in its workspace.
          items:
            $ref: "#/components/schemas/SetupFile"
          type: array
        judgedBy:
          $ref: "#/components/schemas/JudgedBy"
      required:
      - command
      - files
      - judgedBy
      - cases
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
        dialect:
          oneOf:
          - $ref: "#/components/schemas/Dialect"
            description: The foreign API that it came through.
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
        maxScore:
          description: The points that it could earn, where that is known.
          format: double
          type:
          - number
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
        problem:
          type:
          - string
          - "null"
        problemVersion:
          description: The version of `problem` that grades it.
          type:
          - string
          - "null"
        queuedAt:
          format: date-time
          type: string
        retriedAs:
          description: The id of the run that last retried this one.
          type:
          - string
          - "null"
        retryOf:
          description: The id of the run that this one repeats.
          type:
          - string
          - "null"
        score:
          description: The points that it earned, once it is `done`.
          format: double
          type:
          - number
          - "null"
        startedAt:
          format: date-time
          type:
          - string
          - "null"
        status:
          $ref: "#/components/schemas/RunStatus"
        trimmed:
          description: >-
            Its outputs, and its request if that was large, have been dropped to make room
            for newer runs.
          type: boolean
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
        metadata:
          description: As its lease's claim gave it.
          type: object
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
          description: >-
            Why it cannot be used yet or any more, or why its lease drains without an
            admin's wish.
          type:
          - string
          - "null"
        runningExecutions:
          maximum: 4294967295
          minimum: 0
          type: integer
        state:
          $ref: "#/components/schemas/RunnerState"
        workspace:
          $ref: "#/components/schemas/WorkspaceName"
          description: Its lease's workspace.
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
        preparation:
          $ref: "#/components/schemas/PreparationState"
          description: >-
            Given for a language that prepares files for its compiler. Each worker has a
            state of its own.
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
    SetupFile:
      description: A file without its content. A directory's path ends in a slash.
      properties:
        path:
          type: string
        readonly:
          type: boolean
        size:
          format: int64
          minimum: 0
          type: integer
      required:
      - path
      - size
      - readonly
      type: object
    Shortcut:
      description: What saved a compiler some or all of its work.
      enum:
      - prepared
      - reused
      - implied
      type: string
    SignIn:
      properties:
        code:
          description: "From the link that `serve --demo` prints: `/#code=…`."
          type: string
      required:
      - code
      type: object
    SolutionResult:
      description: What came of one solution.
      properties:
        cpuTimeMs:
          description: Of its slowest case.
          format: int64
          minimum: 0
          type:
          - integer
          - "null"
        maxScore:
          format: double
          type:
          - number
          - "null"
        reason:
          description: Why it differs or was skipped.
          type:
          - string
          - "null"
        result:
          description: "`agrees`, `differs` or `skipped`."
          type: string
        run:
          type:
          - string
          - "null"
        score:
          format: double
          type:
          - number
          - "null"
        solution:
          description: Its path in `submissions`.
          type: string
        verdict:
          oneOf:
          - $ref: "#/components/schemas/Verdict"
          - type: "null"
      required:
      - solution
      - result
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
        extraTimeMs:
          description: >-
            The time that it waited for a core or an interactor, if it needed that to be
            added to its `timeLimit`.
          format: int64
          minimum: 0
          type:
          - integer
          - "null"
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
        shortcut:
          $ref: "#/components/schemas/Shortcut"
          description: "For a compiler: what saved it some or all of its work."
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
    TestReport:
      additionalProperties: false
      description: The report of a test framework, by which each case is judged.
      properties:
        format:
          $ref: "#/components/schemas/ReportFormat"
        path:
          description: >-
            A file in the workspace, or a pattern for several. Without it, the report is
            read from stdout.
          type:
          - string
          - "null"
        tests:
          description: >-
            The tests that count. One that the report lacks is `missing`. Without a list,
            all of the report's count.
          items:
            type: string
          type:
          - array
          - "null"
      required:
      - format
      type: object
    TestResult:
      description: The result of one test of a report.
      properties:
        message:
          description: Why it failed or was skipped.
          type:
          - string
          - "null"
        name:
          type: string
        status:
          $ref: "#/components/schemas/TestStatus"
        timeMs:
          description: "`null` if the report does not tell."
          format: int64
          minimum: 0
          type:
          - integer
          - "null"
      required:
      - name
      - status
      type: object
    TestStatus:
      description: How a test ended.
      enum:
      - passed
      - failed
      - skipped
      - missing
      type: string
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
    UpdateState:
      description: An update waits while others have the turn.
      enum:
      - waiting
      - running
      - succeeded
      - failed
      type: string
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
    Verification:
      description: What came of grading a problem's own solutions.
      properties:
        agreed:
          description: Those of them that got the verdicts of their folders.
          minimum: 0
          type: integer
        cpuTimeLimit:
          description: In seconds, for each case.
          format: double
          type:
          - number
          - "null"
        graded:
          description: The solutions that were not skipped.
          minimum: 0
          type: integer
        solutions:
          items:
            $ref: "#/components/schemas/SolutionResult"
          type: array
        timeLimitIsDerived:
          description: The package gives no time limit, so it comes from the times of its solutions.
          type: boolean
        warnings:
          description: Where the time limit lacks the margins that the package asks for.
          items:
            type: string
          type: array
      required:
      - solutions
      - graded
      - agreed
      - timeLimitIsDerived
      - warnings
      type: object
    VerificationLine:
      description: One line of a verification's response. The last has `verification` or `error`.
      properties:
        endedRuns:
          description: The runs that have been graded so far. A solution may need several.
          maximum: 4294967295
          minimum: 0
          type: integer
        error:
          description: Why the solutions could not be graded.
          type:
          - string
          - "null"
        verification:
          oneOf:
          - $ref: "#/components/schemas/Verification"
          - type: "null"
      required:
      - endedRuns
      type: object
    WaitsFor:
      description: What ready runs wait for.
      enum:
      - place
      - runner
      - worker
      - queue
      - store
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
    WebPreview:
      properties:
        url:
          description: Whoever has it reaches the port, until the lease ends. It is the same each time.
          type: string
      required:
      - url
      type: object
    Worker:
      description: One process of `tidepool worker`.
      properties:
        environments:
          description: Those that allow workers.
          items:
            $ref: "#/components/schemas/WorkerEnvironment"
          type: array
        graded:
          description: Its results since it started.
          format: int64
          minimum: 0
          type: integer
        lastSeenAt:
          format: date-time
          type: string
        name:
          description: The `node` in its results.
          type: string
        places:
          description: The runs that it grades at once.
          minimum: 0
          type: integer
        reason:
          description: Why it is lost or incompatible.
          type: string
        running:
          description: >-
            The runs that it has now, with those in spare places and those handed to it
            ahead.
          minimum: 0
          type: integer
        startedAt:
          format: date-time
          type: string
        state:
          $ref: "#/components/schemas/WorkerState"
        version:
          type: string
      required:
      - name
      - state
      - version
      - places
      - running
      - graded
      - startedAt
      - lastSeenAt
      - environments
      type: object
    WorkerEnvironment:
      description: An environment on one worker.
      properties:
        executionEnvironmentId:
          $ref: "#/components/schemas/EnvironmentId"
        reason:
          description: Why it has failed.
          type: string
        state:
          $ref: "#/components/schemas/WorkerEnvironmentState"
      required:
      - executionEnvironmentId
      - state
      type: object
    WorkerEnvironmentState:
      description: Whether a worker can grade in an environment.
      enum:
      - preparing
      - ready
      - failed
      type: string
    WorkerList:
      description: Who grades runs.
      properties:
        serverGrades:
          description: False if the server leaves all grading to workers.
          type: boolean
        workers:
          description: By name. Several may have the same one.
          items:
            $ref: "#/components/schemas/Worker"
          type: array
      required:
      - serverGrades
      - workers
      type: object
    WorkerState:
      description: Whether a worker gets runs. Only one that is `ready` does.
      enum:
      - ready
      - draining
      - lost
      - incompatible
      type: string
    Workspace:
      description: A kept workspace.
      properties:
        expiresAt:
          description: When it is deleted, unless it is claimed before. Null while a runner has it.
          format: date-time
          type:
          - string
          - "null"
        name:
          $ref: "#/components/schemas/WorkspaceName"
        runnerId:
          oneOf:
          - $ref: "#/components/schemas/RunnerId"
            description: The runner that has it, until that lease's last save has ended.
          - type: "null"
        saveError:
          description: >-
            Why the latest save failed, if it did. The kept copy is then the one of
            `savedAt`.
          type:
          - string
          - "null"
        savedAt:
          description: When the kept copy last changed.
          format: date-time
          type:
          - string
          - "null"
        size:
          description: Bytes in the kept copy, as a tar.
          format: int64
          minimum: 0
          type: integer
      required:
      - name
      - size
      type: object
    WorkspaceList:
      properties:
        next:
          oneOf:
          - $ref: "#/components/schemas/WorkspaceName"
            description: The value of `after` for the next page, or null on the last.
          - type: "null"
        owners:
          description: "For admins, without `owner`: every token that has a workspace, by name."
          items:
            $ref: "#/components/schemas/WorkspaceOwner"
          type:
          - array
          - "null"
        workspaces:
          items:
            $ref: "#/components/schemas/Workspace"
          type: array
      required:
      - workspaces
      type: object
    WorkspaceName:
      description: >-
        The name of a workspace among those of one token. It is safe in a URL's path
        and as a file's name.
      example: course-7.learner-42
      pattern: ^[A-Za-z0-9][A-Za-z0-9._@-]{0,127}$
      type: string
    WorkspaceOwner:
      description: What one token keeps.
      properties:
        count:
          description: The number of its workspaces.
          format: int64
          minimum: 0
          type: integer
        name:
          type: string
        size:
          description: Their bytes.
          format: int64
          minimum: 0
          type: integer
      required:
      - name
      - count
      - size
      type: object
  securitySchemes:
    bearer:
      scheme: bearer
      type: http
    poseidonToken:
      in: header
      name: Poseidon-Token
      type: apiKey
