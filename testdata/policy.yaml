roles:
  - name: mesh:role:node
    allowed_services: [mcp://calc, "a2a://*"]  # also *, mcp://*.corp and mcp://calc.*
    allowed_targets: ["*"]                     # or node:, user:, email:, group:, idp_role:
    allowed_publish: [a2a://agent]
    allowed_ingress:                           # what may be public; the modes default to edge
      - { services: [a2a://agent], allowed_auth_modes: [edge, passthrough] }
    allowed_labels: ["region=*"]
  - name: auditor
    allowed_services: [inference://llm]
    allowed_targets: ["group:eng"]
    http:                                      # narrows an entry of allowed_services
      - { service: inference://llm, methods: [GET], paths: [/v1/*] }
    custom_datalog: ['team("audit")']
bindings:                                      # give roles to members that enroll with a JWT
  - { role: mesh:role:node, members: [mesh:system:authenticated] }
  - { role: auditor, members: ["email:*@example.com"] }
egress:
  - { name: api.example.com, served_by: [region=eu] }  # role names, or labels
