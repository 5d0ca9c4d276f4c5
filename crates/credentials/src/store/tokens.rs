use meshling_oauth::{AuthMethod, Client, Grant, Tokens};
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Cell, Store, Table, database::Row, key::Encryptor};
use crate::Error;

const COLUMNS: &str = "credential_id, owner, provider, endpoint, access_ciphertext, refresh_ciphertext, \
                       expires_at, scopes, metadata_json, created_at, refreshed_at";
/// A listing calls a token expired this many seconds early.
const EXPIRY_MARGIN: f64 = 120.0;

/// What may be shown of a login. Times are in Unix seconds.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct StoredToken {
    /// The credential's name.
    pub credential_id: String,
    /// Who logged in.
    pub owner: String,
    /// The issuer.
    pub provider: String,
    /// The MCP server that it is for.
    pub endpoint: String,
    /// What was granted.
    pub scopes: Vec<String>,
    /// When the access token ends, if it ever does.
    pub expires_at: Option<f64>,
    /// How long until then. It may be negative.
    pub seconds_remaining: Option<f64>,
    /// Whether that is two minutes or less.
    pub expired: bool,
    /// Whether it can be renewed without a person.
    pub has_refresh_token: bool,
    /// When it was last replaced.
    pub refreshed_at: Option<f64>,
    /// When the refresh token ends, if the provider has said.
    #[serde(skip)]
    pub refresh_expires_at: Option<f64>,
    /// Whether only a new login can make it usable again.
    #[serde(skip)]
    pub needs_login: bool,
}

#[derive(Clone)]
pub(crate) struct TokenRow {
    pub(crate) credential: String,
    pub(crate) owner: String,
    issuer: String,
    pub(crate) endpoint: String,
    pub(crate) access: String,
    pub(crate) refresh: Option<String>,
    pub(crate) expires_at: Option<f64>,
    pub(crate) scopes: Vec<String>,
    /// SwarmKit's three members, and ours.
    pub(crate) metadata: Value,
    created_at: f64,
    refreshed_at: Option<f64>,
}

impl TokenRow {
    fn from_row(mut row: Row) -> Self {
        Self {
            credential: row.text(),
            owner: row.text(),
            issuer: row.text(),
            endpoint: row.text(),
            access: row.text(),
            refresh: row.maybe_text().filter(|ciphertext| !ciphertext.is_empty()),
            expires_at: row.real(),
            scopes: row.words(),
            metadata: row.text().parse().ok().filter(Value::is_object).unwrap_or_else(|| json!({})),
            created_at: row.real().unwrap_or_default(),
            refreshed_at: row.real(),
        }
    }

    /// SwarmKit records none, and logs in for the endpoint. Ours is `null` where it is left out.
    pub(crate) fn resource(&self) -> Option<&str> {
        self.metadata.get("resource").map_or(Some(&self.endpoint), Value::as_str)
    }

    /// Why the provider would not refresh it. Any later write, even SwarmKit's, outdates this.
    pub(crate) fn refusal(&self) -> Option<&str> {
        let refusal = &self.metadata["refresh_refused"];
        refusal["cause"]
            .as_str()
            .filter(|_| refusal["saved_at"].as_i64() == Some(self.saved_at_ms()))
    }

    pub(crate) fn refuse(&mut self, cause: &str) {
        self.metadata["refresh_refused"] = json!({"cause": cause, "saved_at": self.saved_at_ms()});
    }

    pub(crate) fn lifetime(&self) -> Option<f64> {
        Some(self.expires_at? - self.refreshed_at.unwrap_or(self.created_at))
    }

    pub(crate) fn shown(&self, now: f64) -> StoredToken {
        let seconds_remaining = self.expires_at.map(|end| end - now);
        StoredToken {
            credential_id: self.credential.clone(),
            owner: self.owner.clone(),
            provider: self.issuer.clone(),
            endpoint: meshling_carrier::urls::without_secrets(&self.endpoint),
            scopes: self.scopes.clone(),
            expires_at: self.expires_at,
            seconds_remaining,
            expired: seconds_remaining.is_some_and(|left| left <= EXPIRY_MARGIN),
            has_refresh_token: self.refresh.is_some(),
            refreshed_at: self.refreshed_at,
            refresh_expires_at: self.metadata["refresh_expires_at"].as_f64(),
            needs_login: self.refusal().is_some()
                || (self.refresh.is_none() && seconds_remaining.is_some_and(|left| left <= 0.0)),
        }
    }

    /// What an answer leaves out stays as it was, except for the access token's end.
    pub(crate) fn renew(&mut self, tokens: &Tokens, encryptor: &Encryptor, now: f64) {
        self.access = encryptor.encrypt(tokens.access.expose_secret());
        self.expires_at = tokens.expires_in.map(|left| now + left.as_secs_f64());
        self.refreshed_at = Some(now);
        if let Some(refresh) = &tokens.refresh {
            self.refresh = Some(encryptor.encrypt(refresh.expose_secret()));
        }
        if let Some(scopes) = &tokens.scopes {
            self.scopes.clone_from(scopes);
        }
        if tokens.refresh.is_some() || tokens.refresh_expires_in.is_some() {
            self.metadata["refresh_expires_at"] =
                json!(tokens.refresh_expires_in.map(|left| now + left.as_secs_f64()));
        }
    }

    fn saved_at_ms(&self) -> i64 {
        (self.refreshed_at.unwrap_or(self.created_at) * 1000.0) as i64
    }

    /// `$1` to `$8` of both writes.
    fn cells(&self) -> [Cell; 8] {
        let (scopes, metadata) = (self.scopes.join(" "), self.metadata.to_string());
        let [credential, owner, access, scopes, metadata] =
            [&self.credential, &self.owner, &self.access, &scopes, &metadata]
                .map(|text| text.as_str().into());
        [
            credential,
            owner,
            access,
            self.refresh.clone().into(),
            Cell::Real(self.expires_at),
            scopes,
            metadata,
            Cell::Real(self.refreshed_at),
        ]
    }
}

const ASSIGNMENTS: &str = "access_ciphertext = $3, refresh_ciphertext = $4, expires_at = $5, scopes = $6, metadata_json = $7, refreshed_at = $8";

impl Store {
    pub(crate) async fn token(
        &self,
        credential: &str,
        owner: &str,
    ) -> Result<Option<TokenRow>, Error> {
        Ok(self
            .select("WHERE credential_id = $1 AND owner = $2", [credential.into(), owner.into()])
            .await?
            .pop())
    }

    /// Two of a credential's rows at most, which tells none from one from several.
    pub(crate) async fn some_tokens(&self, credential: &str) -> Result<Vec<TokenRow>, Error> {
        self.select("WHERE credential_id = $1 LIMIT 2", [credential.into()]).await
    }

    pub(crate) async fn tokens(&self) -> Result<Vec<TokenRow>, Error> {
        let mut rows = self.select("", []).await?;
        // The two databases would not sort alike.
        rows.sort_by(|a, b| (&a.credential, &a.owner).cmp(&(&b.credential, &b.owner)));
        Ok(rows)
    }

    /// Replaces the whole row, so that nothing of an earlier login is inherited.
    pub(crate) async fn save_login(
        &self,
        [credential, owner, endpoint]: [&str; 3],
        grant: &Grant,
        tokens: &Tokens,
        public_only: bool,
    ) -> Result<StoredToken, Error> {
        let (encryptor, now) = (self.encryptor().await?, self.now());
        let metadata = json!({
            "client_id": grant.client.id,
            "token_endpoint": grant.token_endpoint,
            "revocation_endpoint": grant.revocation_endpoint.as_ref().map_or("", url::Url::as_str),
            "resource": grant.resource,
            "public_only": public_only,
            "token_endpoint_auth_method": grant.client.method,
            "client_secret_ciphertext": grant.client.secret.as_ref().map(|secret| encryptor.encrypt(secret.expose_secret())),
        });
        let mut row = TokenRow {
            credential: credential.into(),
            owner: owner.into(),
            metadata,
            ..TokenRow::from_row(Row(Vec::new().into_iter()))
        };
        row.renew(tokens, &encryptor, now);
        let sql = format!(
            "INSERT INTO oauth_tokens ({COLUMNS}) VALUES ($1, $2, $9, $10, $3, $4, $5, $6, $7, $8, NULL)
             ON CONFLICT (credential_id, owner) DO UPDATE SET provider = $9, endpoint = $10, {ASSIGNMENTS} RETURNING {COLUMNS}"
        );
        let cells = row
            .cells()
            .into_iter()
            .chain([
                grant.issuer.as_str().into(),
                endpoint.split('?').next().unwrap_or(endpoint).into(),
            ])
            .collect();
        let saved = self.database.run_each(Table::Tokens, &sql, vec![cells]).await?.pop();
        Ok(saved.map_or(row, TokenRow::from_row).shown(now))
    }

    /// Writes `row`, unless a login or a logout has come since its access token was `before`.
    pub(crate) async fn update_token(&self, row: &TokenRow, before: &str) -> Result<(), Error> {
        let sql = format!(
            "UPDATE oauth_tokens SET {ASSIGNMENTS} WHERE credential_id = $1 AND owner = $2 AND access_ciphertext = $9"
        );
        self.database
            .run_each(
                Table::Tokens,
                &sql,
                vec![row.cells().into_iter().chain([before.into()]).collect()],
            )
            .await
            .map(drop)
    }

    pub(crate) async fn take_token(
        &self,
        credential: &str,
        owner: &str,
    ) -> Result<Option<TokenRow>, Error> {
        let sql = format!(
            "DELETE FROM oauth_tokens WHERE credential_id = $1 AND owner = $2 RETURNING {COLUMNS}"
        );
        Ok(self
            .database
            .run(Table::Tokens, &sql, [credential.into(), owner.into()])
            .await?
            .pop()
            .map(TokenRow::from_row))
    }

    /// How to refresh and revoke a row's tokens, if it says where.
    pub(crate) async fn grant(&self, row: &TokenRow) -> Result<Option<Grant>, Error> {
        let url =
            |member: &str| row.metadata[member].as_str().and_then(meshling_carrier::urls::http_url);
        let revocation_endpoint = url("revocation_endpoint");
        let Some(token_endpoint) = url("token_endpoint") else { return Ok(None) };
        let id = row.metadata["client_id"].as_str().unwrap_or_default().to_owned();
        // An operator may have given the client a new secret since the login.
        let registered = self.client(&row.issuer).await?.filter(|client| client.client_id == id);
        let ciphertext = registered.and_then(|client| client.secret_ciphertext);
        let secret =
            match ciphertext.as_deref().or(row.metadata["client_secret_ciphertext"].as_str()) {
                Some(ciphertext) => Some(self.decrypt(ciphertext).await?),
                None => None,
            };
        let client = Client {
            id,
            secret,
            method: AuthMethod::deserialize(&row.metadata["token_endpoint_auth_method"])
                .unwrap_or_default(),
        };
        Ok(Some(Grant {
            issuer: row.issuer.clone(),
            client,
            token_endpoint,
            revocation_endpoint,
            resource: row.resource().map(Into::into),
        }))
    }

    async fn select<const N: usize>(
        &self,
        clause: &str,
        cells: [Cell; N],
    ) -> Result<Vec<TokenRow>, Error> {
        let rows = self
            .database
            .run(Table::Tokens, &format!("SELECT {COLUMNS} FROM oauth_tokens {clause}"), cells)
            .await?;
        Ok(rows.into_iter().map(TokenRow::from_row).collect())
    }
}
