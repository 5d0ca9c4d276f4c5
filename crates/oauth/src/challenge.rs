use http::{HeaderMap, header};
use http_auth::ChallengeParser;

/// What a server's `WWW-Authenticate: Bearer` header asks for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Challenge {
    /// Where the server's metadata is.
    pub resource_metadata: Option<String>,
    /// The scopes that the request needed.
    pub scopes: Vec<String>,
    /// OAuth's error code.
    pub error: Option<String>,
}

impl Challenge {
    /// The first bearer challenge in these headers.
    pub fn of(headers: &HeaderMap) -> Option<Self> {
        let values = headers
            .get_all(header::WWW_AUTHENTICATE)
            .iter()
            .filter_map(|value| value.to_str().ok());
        let mut challenges =
            values.flat_map(|value| ChallengeParser::new(value).map_while(Result::ok));
        let bearer =
            challenges.find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"))?;
        let param = |name| {
            bearer
                .params
                .iter()
                .find(|(key, _)| key.eq_ignore_ascii_case(name))
                .map(|(_, value)| value.to_unescaped())
        };
        let scopes =
            param("scope").unwrap_or_default().split_whitespace().map(Into::into).collect();
        Some(Self { resource_metadata: param("resource_metadata"), scopes, error: param("error") })
    }

    /// Whether the token was good, but not for this.
    pub fn wants_more_scope(&self) -> bool {
        self.error.as_deref() == Some("insufficient_scope")
    }
}
