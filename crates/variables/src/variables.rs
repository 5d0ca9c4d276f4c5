use std::{collections::HashMap, env, ffi::OsString, fmt, str::FromStr, sync::Arc};

use crate::{Settings, trimmed};

/// Where environment variables are read: by default this process's, at each use.
#[derive(Clone, Default)]
pub struct Variables(Option<Arc<HashMap<String, String>>>);

impl Variables {
    /// A variable that is set, even to nothing.
    pub fn get(&self, name: &str) -> Option<String> {
        match &self.0 {
            Some(given) => given.get(name).cloned(),
            None => env::var(name).ok(),
        }
    }

    /// A variable without the space around it, unless that leaves nothing.
    pub fn trimmed(&self, name: &str) -> Option<String> {
        trimmed(&self.get(name)?).map(Into::into)
    }

    /// A variable as a `T`, if it is one.
    pub fn parse<T: FromStr>(&self, name: &str) -> Option<T> {
        self.get(name)?.trim().parse().ok()
    }

    /// Every name and value, for a child process.
    pub fn all(&self) -> Vec<(OsString, OsString)> {
        match &self.0 {
            Some(given) => given.iter().map(|(name, value)| (name.into(), value.into())).collect(),
            None => of_process().collect(),
        }
    }

    /// Every variable as it is now.
    pub fn settings(&self) -> Settings {
        match &self.0 {
            Some(given) => given.iter().collect(),
            None => of_process()
                .filter_map(|(name, value)| Some((name.into_string().ok()?, value)))
                .collect(),
        }
    }
}

impl<N: Into<String>, V: Into<String>> FromIterator<(N, V)> for Variables {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(variables: I) -> Self {
        Self(Some(Arc::new(
            variables.into_iter().map(|(name, value)| (name.into(), value.into())).collect(),
        )))
    }
}

impl fmt::Debug for Variables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Variables").finish_non_exhaustive()
    }
}

/// WebAssembly has no environment, and asking for all of it panics.
fn of_process() -> impl Iterator<Item = (OsString, OsString)> {
    cfg!(not(target_family = "wasm")).then(env::vars_os).into_iter().flatten()
}
