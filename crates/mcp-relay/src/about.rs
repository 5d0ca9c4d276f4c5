use crate::{
    Json, Object,
    revision::{self, META_SERVER},
};

/// What a server says of itself when a session opens.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct About {
    /// Its name and version, and perhaps its title and icons.
    pub server: Json,
    /// What it declares, such as `tools` and `prompts`, each with its settings.
    pub capabilities: Object,
    /// How to use it, for a model to read.
    pub instructions: Option<String>,
}

impl About {
    /// This program, as a server with these capabilities.
    pub fn new(capabilities: Object) -> Self {
        Self { server: revision::implementation().into(), capabilities, instructions: None }
    }

    /// Whether it declares a capability such as `resources`.
    pub fn offers(&self, capability: &str) -> bool {
        self.capabilities.get(capability).is_some_and(|settings| !settings.is_null())
    }

    /// Whether it declares a capability with a setting, such as `resources` with `subscribe`.
    pub fn offers_with(&self, capability: &str, setting: &str) -> bool {
        self.capabilities.object(capability).and_then(|all| all.read(setting)) == Some(true)
    }

    /// From the result of `initialize` or of `server/discover`.
    pub(crate) fn read(result: &Object) -> Self {
        let in_meta = || result.object("_meta")?.remove(META_SERVER);
        let server = result.get("serverInfo").cloned().or_else(in_meta).filter(Json::is_object);
        let unnamed = Self::new(result.object("capabilities").unwrap_or_default());
        Self {
            server: server.unwrap_or(unnamed.server),
            capabilities: unnamed.capabilities,
            instructions: result.read("instructions"),
        }
    }
}
