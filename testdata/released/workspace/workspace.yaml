apiVersion: swarmkit/v1
kind: Workspace
metadata:
  id: workspace
  name: Workspace
credentials:
  team:
    source: oauth
    config:
      endpoint: https://diary.example/mcp
  diary:
    source: oauth
    identity: per-user
    config:
      endpoint: https://diary.example/mcp
  wiki:
    source: oauth
    config:
      endpoint: https://wiki.example/mcp
  key:
    source: env
    config:
      env: API_KEY
mcp_servers:
  - id: diary
    transport: http
    endpoint: https://diary.example/mcp
    credentials_ref: diary
    headers:
      X-Team: blue
    permission: readonly
    effects:
      today: read
  - id: files
    transport: stdio
    command: [files-server, "--root", "."]
    env:
      TOKEN: "{credential.key}"
