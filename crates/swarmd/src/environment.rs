use std::{fmt, path::Path, str::FromStr};

use meshling_variables::Settings;

use crate::{Credentials, Error};

const BASE_URL: &str = "https://api.dev.swarmd.ai";
const TOKEN_URL: &str = "https://auth.dev.swarmd.ai/realms/swarmd/protocol/openid-connect/token";

/// The variables that settings are read from. Space around a value is dropped, and an empty one
/// counts as unset.
#[derive(Clone)]
pub struct Environment {
    prefix: String,
    settings: Settings,
}

impl Environment {
    /// This process's variables.
    pub fn process() -> Self {
        Self { settings: Settings::process(), ..Self::default() }
    }

    /// Adds the variables of a `.env` file, where they are not set already.
    pub fn with_file(self, path: impl AsRef<Path>) -> Result<Self, Error> {
        Ok(Self { settings: self.settings.with_file(path.as_ref()).map_err(invalid)?, ..self })
    }

    /// Reads `<prefix>_AGENT_ID` and so on, instead of `SWARMD_AGENT_ID`.
    #[must_use]
    pub fn with_prefix(self, prefix: impl Into<String>) -> Self {
        Self { prefix: prefix.into(), ..self }
    }

    /// Whether it has any part of an agent's credentials.
    pub fn has_credentials(&self) -> bool {
        self.setting("AGENT_ID").or(self.setting("CLIENT_SECRET")).is_some()
    }

    pub(crate) fn credentials(&self) -> Result<Credentials, Error> {
        let required = ["AGENT_ID", "CLIENT_SECRET"];
        let [Some(id), Some(secret)] = required.map(|name| self.setting(name)) else {
            let missing = required.into_iter().filter(|name| self.setting(name).is_none());
            return Err(Error::Config(format!(
                "set {}",
                missing.map(|name| self.name(name)).collect::<Vec<_>>().join(" and ")
            )));
        };
        let (base, token) = self.urls()?.unwrap_or((BASE_URL, TOKEN_URL));
        Ok(Credentials::new(id, secret).urls(base, token))
    }

    pub(crate) fn urls(&self) -> Result<Option<(&str, &str)>, Error> {
        match (self.setting("BASE_URL"), self.setting("TOKEN_URL")) {
            (Some(_), None) | (None, Some(_)) => {
                let (base, token) = (self.name("BASE_URL"), self.name("TOKEN_URL"));
                Err(Error::Config(format!(
                    "set both {base} and {token}, or neither: they must be of one environment"
                )))
            }
            (base, token) => Ok(base.zip(token)),
        }
    }

    /// The variable `name`, with the prefix: `SWARMD_PUBLIC_URL` for `PUBLIC_URL`.
    pub fn setting(&self, name: &str) -> Option<&str> {
        self.get(&self.name(name))
    }

    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.settings.get(name)
    }

    pub(crate) fn parse<T: FromStr>(&self, name: &str, expected: &str) -> Result<Option<T>, Error> {
        self.settings.parse(name, expected).map_err(invalid)
    }

    pub(crate) fn name(&self, name: &str) -> String {
        format!("{}_{name}", self.prefix)
    }
}

fn invalid(error: meshling_variables::Error) -> Error {
    Error::Config(error.to_string())
}

impl<N: Into<String>, V: AsRef<str>> FromIterator<(N, V)> for Environment {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(variables: I) -> Self {
        let owned = variables.into_iter().map(|(name, value)| (name, value.as_ref().to_owned()));
        Self { settings: owned.collect(), ..Self::default() }
    }
}

impl Default for Environment {
    /// No variables at all.
    fn default() -> Self {
        Self { prefix: "SWARMD".into(), settings: Settings::default() }
    }
}

impl fmt::Debug for Environment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Environment").field("prefix", &self.prefix).finish_non_exhaustive()
    }
}
