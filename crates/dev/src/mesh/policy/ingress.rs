//! Which services a role may open to callers from outside the mesh.

use meshling_wire::{Service, pb::IngressAuthMode};
use serde::Deserialize;

use super::grants::Pattern;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct IngressGrant {
    services: Vec<String>,
    /// With none, `edge` alone.
    #[serde(alias = "allowedAuthModes")]
    allowed_auth_modes: Vec<Mode>,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Mode {
    #[serde(alias = "INGRESS_AUTH_MODE_EDGE")]
    Edge,
    #[serde(alias = "INGRESS_AUTH_MODE_PASSTHROUGH")]
    Passthrough,
}

impl IngressGrant {
    pub(super) fn validate(&self) -> Result<(), String> {
        self.services.iter().try_for_each(|entry| Pattern::service(entry).map(drop))
    }

    pub(super) fn covers(&self, service: &Service, mode: IngressAuthMode) -> bool {
        let mode =
            if mode == IngressAuthMode::Passthrough { Mode::Passthrough } else { Mode::Edge };
        let names = |entry: &String| {
            Pattern::service(entry)
                .is_ok_and(|pattern| pattern.covers(service.kind().as_str(), service.name()))
        };
        self.services.iter().any(names)
            && (self.allowed_auth_modes.contains(&mode)
                || (self.allowed_auth_modes.is_empty() && mode == Mode::Edge))
    }
}
