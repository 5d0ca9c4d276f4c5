use std::time::{Duration, SystemTime};

use meshling_wire::names::NODE_ROLE;

use super::mint::Standing;

/// What a bootstrap token is good for.
#[derive(Clone)]
pub(in crate::mesh) struct Invitation {
    pub(super) role: String,
    pub(super) uses_left: u64,
    pub(super) expires_at: Option<SystemTime>,
    pub(super) standing: Standing,
    /// Whether its members are soon forgotten.
    pub(super) is_ephemeral: bool,
}

impl Invitation {
    pub(in crate::mesh) fn once(role: &str, now: SystemTime) -> Self {
        Self {
            uses_left: 1,
            expires_at: Some(now + Duration::from_hours(24)),
            ..Self::standing(role)
        }
    }

    pub(in crate::mesh) fn standing(role: &str) -> Self {
        Self {
            role: role.into(),
            uses_left: u64::MAX,
            expires_at: None,
            standing: Standing::Ordinary,
            is_ephemeral: false,
        }
    }

    pub(in crate::mesh) fn ephemeral(self, is_ephemeral: bool) -> Self {
        Self { is_ephemeral, ..self }
    }

    pub(in crate::mesh) fn provider() -> Self {
        Self { standing: Standing::Provider, ..Self::standing(NODE_ROLE) }
    }
}
