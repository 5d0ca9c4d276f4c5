//! A login on another device, for a host with no browser.

use std::time::Duration;

use meshling_runtime::time::{sleep, timeout};
use secrecy::{ExposeSecret, SecretString};

use crate::{
    Client, Error, Grant, Provider, Tokens, Web,
    grant::seconds,
    login::{code_challenge, random_text},
    quirks::Vendor,
    web::secure,
};

pub(crate) const DEVICE_GRANT: &str = "urn:ietf:params:oauth:grant-type:device_code";
const STEP: Duration = Duration::from_secs(5);
const LONGEST_WAIT: Duration = Duration::from_mins(30);

/// A login that waits for a person to type a code somewhere else.
#[derive(Debug)]
#[non_exhaustive]
pub struct DeviceLogin {
    /// Where the person should go.
    pub url: String,
    /// What they should type there.
    pub user_code: String,
    /// What it is for.
    pub grant: Grant,
    web: Web,
    scopes: Vec<String>,
    device_code: SecretString,
    verifier: SecretString,
    interval: Duration,
    expires_in: Duration,
}

impl Provider {
    /// Fails if it does not offer a login on another device.
    pub fn check_device_grant(&self) -> Result<url::Url, Error> {
        self.endpoint("device_authorization_endpoint")?
            .ok_or_else(|| Error::NoDeviceGrant(self.issuer.clone()))
    }

    /// Starts a login on another device.
    pub async fn device_login(&self, client: Client) -> Result<DeviceLogin, Error> {
        let scopes = self.scopes_to_ask();
        let scope = scopes.join(" ");
        let mut fields =
            vec![("scope", &*scope), ("resource", self.resource.as_deref().unwrap_or_default())];
        // A Keycloak client that enforces PKCE wants it here too.
        let verifier =
            if self.vendor() == Vendor::Keycloak { random_text::<64>() } else { String::new() };
        let challenge = code_challenge(&verifier);
        if !verifier.is_empty() {
            fields.extend([("code_challenge", &*challenge), ("code_challenge_method", "S256")]);
        }
        fields.extend(self.extra_parameters(&[])?);
        let answer = client
            .post(&self.web, &self.issuer, &self.check_device_grant()?, &fields, None)
            .await?;

        let text = |member: &str| {
            answer[member].as_str().ok_or_else(|| Error::BadAnswer(format!("it has no {member}")))
        };
        let url =
            text("verification_uri").or_else(|error| text("verification_url").or(Err(error)))?;
        Ok(DeviceLogin {
            url: secure("verification_uri", url)?.into(),
            user_code: text("user_code")?.replace(char::is_control, ""),
            grant: self.grant(client)?,
            web: self.web.clone(),
            scopes,
            verifier: verifier.into(),
            device_code: text("device_code")?.into(),
            interval: seconds(&answer["interval"])
                .unwrap_or(STEP)
                .clamp(Duration::from_secs(1), LONGEST_WAIT),
            expires_in: seconds(&answer["expires_in"]).unwrap_or(LONGEST_WAIT).min(LONGEST_WAIT),
        })
    }
}

impl DeviceLogin {
    /// Waits until the person has agreed or refused, or the code has expired.
    pub async fn finish(&self) -> Result<Tokens, Error> {
        let fields = [
            ("grant_type", DEVICE_GRANT),
            ("device_code", self.device_code.expose_secret()),
            ("code_verifier", self.verifier.expose_secret()),
        ];
        let polling = async {
            let mut interval = self.interval;
            loop {
                sleep(interval).await;
                match self.grant.ask(&self.web, &fields).await {
                    Err(error) if error.is("authorization_pending") => {}
                    Err(error) if error.is("slow_down") => interval += STEP,
                    Err(Error::Unavailable(_) | Error::Unreachable(_)) => interval += STEP,
                    ended => return ended,
                }
            }
        };
        let expired = || Error::Refused {
            code: "expired_token".into(),
            description: "nobody typed the code in time".into(),
        };
        let mut tokens = timeout(self.expires_in, polling).await.map_err(|_| expired())??;
        tokens.scopes.get_or_insert_with(|| self.scopes.clone());
        Ok(tokens)
    }
}
