# Sections that are not ours, comments and odd spacing must all survive an edit.
apiVersion: swarmkit/v1
kind: Workspace
metadata: { id: mill,   name: "The Mill" }   # one line

credentials:   # references only
  # Everyone's.
  weather:
    source: env
    config: { env: WEATHER_TOKEN }

  diary:
    source: oauth   # each connects their own
    identity: per-user
    config:
      endpoint: 'https://diary.example/mcp'   # quoted

mcp_servers:
- id: diary
  transport: http
  endpoint: https://diary.example/mcp
  credentials_ref: diary

  # No bearer here.
- id: weather
  transport: http
  endpoint: ${WEATHER_URL:-https://weather.example/mcp}
  headers:
    X-Api-Key: "{credential.weather}"
    X-Tenant: literal-tenant-key

planning:
  note: |
    Kept, with its
    line breaks.
# The end.
