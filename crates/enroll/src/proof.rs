//! What a new member shows in order to enroll.

use std::{fmt, path::PathBuf, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use meshling_runtime::time::timeout;
use secrecy::{ExposeSecret, SecretString};

use crate::{Error, login::Login, state::platform};

const MAX_TOKEN: usize = 64 * 1024;
const CALLBACK_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub(crate) enum Proof {
    BootstrapToken(Source),
    Jwt(Source),
    Login(Login),
}

#[derive(Clone)]
pub(crate) enum Source {
    Value(SecretString),
    File(PathBuf),
    Callback(Arc<dyn Fn() -> BoxFuture<'static, Result<String, String>> + Send + Sync>),
}

impl Source {
    /// Reads it anew, since a platform replaces a JWT as it ages.
    pub(crate) async fn read(&self) -> Result<SecretString, Error> {
        let text = match self {
            Self::Value(value) => Ok(value.expose_secret().to_owned()),
            Self::File(path) => match platform::read(path, MAX_TOKEN).await {
                Ok(bytes) if bytes.len() > MAX_TOKEN => Err(too_long()),
                Ok(bytes) => String::from_utf8(bytes).map_err(|_| "it is not UTF-8 text".into()),
                Err(error) => Err(error.to_string()),
            },
            Self::Callback(callback) => timeout(CALLBACK_TIMEOUT, callback())
                .await
                .unwrap_or_else(|_| Err(format!("it did not answer within {CALLBACK_TIMEOUT:?}"))),
        };
        text.and_then(|text| token_in(&text))
            .map_err(|reason| Error::TokenUnreadable { from: format!("{self:?}"), reason })
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Value(_) => f.write_str("the value given"),
            // A long bare name is most likely the token itself.
            Self::File(path) if path.as_os_str().len() > 32 && path.components().count() == 1 => {
                write!(
                    f,
                    "{:.8}… (this setting takes a file's path, not the token)",
                    path.to_string_lossy()
                )
            }
            Self::File(path) => write!(f, "{}", path.display()),
            Self::Callback(_) => f.write_str("the callback"),
        }
    }
}

fn too_long() -> String {
    format!("it is over the limit of {MAX_TOKEN} bytes")
}

fn token_in(text: &str) -> Result<SecretString, String> {
    match text.trim_start_matches('\u{feff}').trim() {
        _ if text.len() > MAX_TOKEN => Err(too_long()),
        "" => Err("it is empty".into()),
        token if token.contains(|c: char| c.is_whitespace() || c.is_control()) => {
            Err("it holds more than one word; it must be the token alone, as UTF-8 text".into())
        }
        token => Ok(token.into()),
    }
}
