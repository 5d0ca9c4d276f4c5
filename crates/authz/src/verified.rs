use std::{
    fmt,
    sync::Arc,
    time::{Duration, SystemTime},
};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use biscuit_auth::{Authorizer, Biscuit, builder::Term};
use meshling_identity::PeerId;
use meshling_wire::{Labels, names::ROUTER_ROLE};

use crate::{Action, Denial, Task, datalog, memory::Period, token::Opened};

/// What a peer's credential attests, once its signature, holder and expiry have been checked.
#[derive(Clone)]
pub struct Verified(Arc<Facts>);

struct Facts {
    opened: Opened,
    peer_id: PeerId,
    checked_at: SystemTime,
    expires_at: SystemTime,
    principal: Option<String>,
    roles: Vec<String>,
    labels: Labels,
}

/// How a token must name the peer that shows it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Binding {
    Holder,
    /// A request may also come from a peer that acts for someone else.
    HolderOrActor,
    /// Whoever has it may use it, from outside the mesh.
    Bearer,
}

impl Binding {
    /// The peer that answers for a token that came from `sender`.
    fn holder(
        self,
        sender: PeerId,
        token: &Opened,
        world: &mut Authorizer,
    ) -> Result<PeerId, Denial> {
        let mut named = |fact| datalog::texts(world, fact);
        let nodes = named("node")?;
        if self == Self::Bearer {
            if !nodes.is_empty() && token.tasks.is_empty() {
                return Err(Denial::NotABearerToken);
            }
            let peers = [named("actor_node")?, nodes, named("client_peer_id")?].concat();
            return Ok(peers.iter().find_map(|peer| peer.parse().ok()).unwrap_or(sender));
        }
        let peer = sender.to_string();
        let is_bound = nodes.contains(&peer)
            || (self == Self::HolderOrActor
                && named("actor_node")?.contains(&peer)
                && named("client_peer_id")?.contains(&peer));
        if is_bound { Ok(sender) } else { Err(Denial::WrongPeer(sender)) }
    }
}

impl Verified {
    /// The peer that showed the credential. For a caller from outside the mesh, it is the member
    /// that the token was issued to, or else the router that let it in.
    pub fn peer_id(&self) -> PeerId {
        self.0.peer_id
    }

    /// The email address, or else the subject, of a member that enrolled with a JWT.
    pub fn principal(&self) -> Option<&str> {
        self.0.principal.as_deref()
    }

    /// The roles in the credential itself, sorted. Policy rules add none here.
    pub fn roles(&self) -> &[String] {
        &self.0.roles
    }

    /// The labels that the control plane attests.
    pub fn labels(&self) -> &Labels {
        &self.0.labels
    }

    /// The tasks that the credential was narrowed to, oldest first.
    pub fn tasks(&self) -> &[Task] {
        &self.0.opened.tasks
    }

    /// The earliest expiry of the credential and its tasks. It is still valid at that instant.
    pub fn expires_at(&self) -> SystemTime {
        self.0.expires_at
    }

    /// Whether the same check is sure to find the same at `now`: the credential has not expired,
    /// and none of its own rules would see another time.
    pub fn holds_at(&self, now: SystemTime) -> bool {
        self.period().has(now)
    }

    /// Fails unless every task that the token was narrowed to allows `action`. Grants play no part.
    pub fn check_tasks(&self, action: &Action) -> Result<(), Denial> {
        let (kind, name) = action.service()?;
        match self.tasks().iter().find(|task| !task.allows(kind, name, action)) {
            Some(task) => {
                Err(Denial::OutsideTask { task: task.name().into(), action: action.to_string() })
            }
            None => Ok(()),
        }
    }

    /// Fails unless the credential has `role`.
    pub fn require_role(&self, role: &str) -> Result<(), Denial> {
        if self.roles().iter().any(|held| held == role) {
            Ok(())
        } else {
            Err(Denial::MissingRole(role.into()))
        }
    }

    /// Fails unless the credential has every pair of `required`.
    pub fn require_labels(&self, required: &Labels) -> Result<(), Denial> {
        let lacking = self.labels().lacking(required);
        if lacking.is_empty() { Ok(()) } else { Err(Denial::MissingLabels(lacking)) }
    }

    /// The ID of each block, by which the control plane can revoke the token.
    pub fn revocation_ids(&self) -> Vec<String> {
        self.biscuit()
            .revocation_identifiers()
            .iter()
            .map(|id| URL_SAFE_NO_PAD.encode(id))
            .collect()
    }

    pub(crate) fn period(&self) -> Period {
        Period::new(self.0.checked_at, self.0.expires_at, self.0.opened.reads_time())
    }

    pub(crate) fn opened(&self) -> &Opened {
        &self.0.opened
    }

    pub(crate) fn biscuit(&self) -> &Biscuit {
        &self.0.opened.biscuit
    }

    pub(crate) fn new(
        opened: Opened,
        peer_id: PeerId,
        binding: Binding,
        now: SystemTime,
        budget: Duration,
    ) -> Result<Self, Denial> {
        let mut world = opened.world(now, budget)?;
        let expires_at = opened.expiry(&mut world)?;
        if now > expires_at {
            return Err(Denial::Expired(expires_at));
        }
        world.authorize()?;

        let peer_id = binding.holder(peer_id, &opened, &mut world)?;

        let labels = datalog::rows(&mut world, "label")?
            .into_iter()
            .filter_map(|row| {
                if let [Term::Str(key), Term::Str(value)] = row { Some((key, value)) } else { None }
            })
            .collect();
        let roles = datalog::texts(&mut world, "role")?;
        if binding == Binding::Bearer && roles.iter().any(|role| role == ROUTER_ROLE) {
            return Err(Denial::NotABearerToken);
        }
        let emails = datalog::texts(&mut world, "email")?;
        let principal = emails.into_iter().chain(datalog::texts(&mut world, "user")?).next();
        let checked_at = now;
        let facts = Facts { opened, peer_id, checked_at, expires_at, principal, roles, labels };
        Ok(Self(Arc::new(facts)))
    }
}

impl fmt::Debug for Verified {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Verified")
            .field("peer_id", &self.peer_id())
            .field("roles", &self.roles())
            .field("labels", self.labels())
            .finish_non_exhaustive()
    }
}
