"""SwarmKit's own stores on a workspace: saves the login on stdin, if any, then prints them all."""

import json
import sys
from pathlib import Path

from swarmkit_runtime.oauth._client_store import ClientStore
from swarmkit_runtime.oauth._store import TokenStore


def main(workspace: Path) -> None:
    tokens, clients = TokenStore(workspace), ClientStore(workspace)
    given = json.load(sys.stdin)
    if given:
        tokens.save(**given["token"])
        clients.save(**given["client"])
    logins = {
        f"{row.credential_id}/{row.owner}": {
            "access": tokens.access_token(row.credential_id, row.owner),
            "refresh": tokens.refresh_token(row.credential_id, row.owner),
            "scopes": list(row.scopes),
            **tokens.provider_config(row.credential_id, row.owner),
        }
        for row in tokens.list_metadata()
    }
    secrets = {row.issuer: clients.get(row.issuer).client_secret for row in clients.list_display()}
    print(json.dumps({"logins": logins, "clients": secrets}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
