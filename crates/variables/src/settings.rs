use std::{collections::HashMap, ffi::OsString, fmt, fs, path::Path, str::FromStr};

use crate::{Variables, env_file, trimmed};

/// A snapshot of variables. Space around a value is dropped, and an empty one counts as unset.
/// `Debug` shows none of them.
#[derive(Clone, Default)]
pub struct Settings(HashMap<String, Setting>);

#[derive(Clone)]
struct Setting {
    exact: OsString,
    text: String,
}

/// A variable or a `.env` file that cannot be used. The message names it.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Settings {
    /// This process's variables.
    pub fn process() -> Self {
        Variables::default().settings()
    }

    /// Adds the variables of a `.env` file, where they are not set already.
    pub fn with_file(self, path: &Path) -> Result<Self, Error> {
        let mut merged = Self::from_iter(Self::in_file(path)?);
        merged.0.extend(self.0);
        Ok(merged)
    }

    /// The variables of a `.env` file, as they are written.
    pub fn in_file(path: &Path) -> Result<Vec<(String, String)>, Error> {
        let problem = |cause: String| Error(format!("{}: {cause}", path.display()));
        let bytes = fs::read(path).map_err(|error| problem(error.to_string()))?;
        let text = str::from_utf8(&bytes).map_err(|_| problem("save it as UTF-8 text".into()))?;
        env_file::parse(text).map_err(problem)
    }

    /// A variable as text. A byte that is not UTF-8 becomes `\u{fffd}`, so that such a value is
    /// refused where it is used, and not taken for an unset one.
    pub fn get(&self, name: &str) -> Option<&str> {
        Some(&self.0.get(name)?.text)
    }

    /// A variable as a path. That is taken as it is, since a file's name may end in a space, and
    /// need not be UTF-8.
    pub fn path(&self, name: &str) -> Option<&Path> {
        Some(Path::new(&self.0.get(name)?.exact))
    }

    /// A variable as a `T`. The error says that it must be `expected`, and quotes it, so this is
    /// not for a secret.
    pub fn parse<T: FromStr>(&self, name: &str, expected: &str) -> Result<Option<T>, Error> {
        let parse = |value: &str| value.parse().map_err(|_| invalid(name, expected, value));
        self.get(name).map(parse).transpose()
    }

    /// Whether a variable is `true` or `1`. One that is set must otherwise be `false` or `0`.
    pub fn flag(&self, name: &str) -> Result<bool, Error> {
        match self.get(name) {
            Some("true" | "1") => Ok(true),
            Some("false" | "0") | None => Ok(false),
            Some(other) => Err(invalid(name, "true or false", other)),
        }
    }
}

fn invalid(name: &str, expected: &str, value: &str) -> Error {
    Error(format!("{name} must be {expected}, not {value:?}"))
}

impl<N: Into<String>, V: Into<OsString>> FromIterator<(N, V)> for Settings {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(variables: I) -> Self {
        let set = variables.into_iter().filter_map(|(name, value)| {
            let exact: OsString = value.into();
            let text = trimmed(&exact.to_string_lossy())?.into();
            Some((name.into(), Setting { exact, text }))
        });
        Self(set.collect())
    }
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Settings").finish_non_exhaustive()
    }
}
