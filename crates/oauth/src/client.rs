use base64::{Engine, engine::general_purpose::STANDARD};
use http::{HeaderValue, Request, header};
use meshling_carrier::urls;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Value, json};
use url::{Url, form_urlencoded};

use crate::{Error, Provider, Web, device::DEVICE_GRANT, web::answer};

/// Who this program is to a provider. It serializes with its secret.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Client {
    /// Its client ID.
    pub id: String,
    /// Its secret, unless it is a public client.
    #[serde(serialize_with = "exposed")]
    pub secret: Option<SecretString>,
    /// How it shows that secret.
    pub method: AuthMethod,
}

/// How a client with a secret authenticates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum AuthMethod {
    /// In the `Authorization` header.
    #[serde(rename = "client_secret_basic")]
    Basic,
    /// In the form.
    #[default]
    #[serde(rename = "client_secret_post")]
    Post,
}

impl Provider {
    /// A client that is known to the provider already.
    pub fn client(&self, id: String, secret: Option<SecretString>) -> Client {
        let method = if self.auth_methods().contains(&"client_secret_basic") {
            AuthMethod::Basic
        } else {
            AuthMethod::Post
        };
        Client { id, secret, method }
    }

    /// Registers a new client, for logins that return to `redirect_uri`, or else on another device.
    pub async fn register(&self, redirect_uri: Option<&Url>) -> Result<Client, Error> {
        let url = self
            .endpoint("registration_endpoint")?
            .ok_or_else(|| Error::NoClient(self.issuer.clone()))?;
        let (grant, responses) = if redirect_uri.is_some() {
            ("authorization_code", &["code"][..])
        } else {
            (DEVICE_GRANT, &[][..])
        };
        let registration = json!({
            "client_name": "Meshling",
            "application_type": if redirect_uri.is_none_or(urls::is_loopback) { "native" } else { "web" },
            "redirect_uris": redirect_uri.as_slice(),
            "grant_types": [grant, "refresh_token"],
            "response_types": responses,
            "token_endpoint_auth_method": self.auth_methods().first().unwrap_or(&"none"),
        });
        let request = Request::post("/").header(header::CONTENT_TYPE, "application/json");
        let registered =
            answer(&self.web.fetch(&url, request, registration.to_string()).await?, &[])?;

        let id = registered["client_id"]
            .as_str()
            .ok_or_else(|| Error::BadAnswer("it has no client_id".into()))?;
        let method = registered
            .get("token_endpoint_auth_method")
            .unwrap_or(&registration["token_endpoint_auth_method"]);
        let client = self.client(id.into(), registered["client_secret"].as_str().map(Into::into));
        Ok(match AuthMethod::deserialize(method) {
            Ok(method) => Client { method, ..client },
            Err(_) if registered["token_endpoint_auth_method"] == "none" => {
                Client { secret: None, ..client }
            }
            Err(_) => client,
        })
    }

    /// Those of ours that it lists, best first.
    fn auth_methods(&self) -> Vec<&'static str> {
        let ours = ["none", "client_secret_basic", "client_secret_post"].into_iter();
        ours.filter(|method| self.lists("token_endpoint_auth_methods_supported", method)).collect()
    }
}

impl Client {
    /// Posts a form as this client.
    pub(crate) async fn post(
        &self,
        web: &Web,
        url: &Url,
        fields: &[(&str, &str)],
    ) -> Result<Value, Error> {
        let secret = self.secret.as_ref().map(ExposeSecret::expose_secret);
        let mut request =
            Request::post("/").header(header::CONTENT_TYPE, "application/x-www-form-urlencoded");
        let mut fields = fields.to_vec();
        match secret {
            Some(secret) if self.method == AuthMethod::Basic => {
                let [id, secret] = [&*self.id, secret].map(|text| {
                    form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>()
                });
                let basic = HeaderValue::try_from(format!(
                    "Basic {}",
                    STANDARD.encode(format!("{id}:{secret}"))
                ));
                let mut basic = basic.map_err(|error| Error::BadAnswer(error.to_string()))?;
                basic.set_sensitive(true);
                request = request.header(header::AUTHORIZATION, basic);
            }
            _ => fields.extend(
                [("client_id", &*self.id)]
                    .into_iter()
                    .chain(secret.map(|secret| ("client_secret", secret))),
            ),
        }
        let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(&fields).finish();
        let is_secret = |name| {
            matches!(name, "code" | "code_verifier" | "device_code" | "refresh_token" | "token")
        };
        let secrets: Vec<_> = fields
            .iter()
            .filter(|&&(name, _)| is_secret(name))
            .map(|&(_, value)| value)
            .chain(secret)
            .collect();
        answer(&web.fetch(url, request, form).await?, &secrets)
    }
}

pub(crate) fn exposed<S: Serializer>(
    secret: &Option<SecretString>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    secret.as_ref().map(ExposeSecret::expose_secret).serialize(serializer)
}
