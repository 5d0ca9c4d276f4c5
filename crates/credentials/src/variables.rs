use std::{collections::HashMap, fmt, str::FromStr, sync::Arc};

/// Where environment variables are read: by default this process's, at each use.
#[derive(Clone, Default)]
pub struct Variables(Option<Arc<HashMap<String, String>>>);

impl Variables {
    /// A variable that is set, even to nothing.
    pub fn get(&self, name: &str) -> Option<String> {
        match &self.0 {
            Some(given) => given.get(name).cloned(),
            None => std::env::var(name).ok(),
        }
    }

    /// A variable as a `T`, if it is one.
    pub fn parse<T: FromStr>(&self, name: &str) -> Option<T> {
        self.get(name)?.trim().parse().ok()
    }

    pub(crate) fn filled(&self, name: &str) -> Option<String> {
        Some(self.get(name)?.trim().to_owned()).filter(|value| !value.is_empty())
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
