//! What a member remembers, against a new authorizer and a plain record of bans and revocations.
#![allow(clippy::unwrap_used)]

use std::collections::HashSet;

use meshling_dev::DevMesh;
use meshling_enroll::Enrollment;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use super::*;

const GRANTS_NOTHING: &str = "roles: [{name: 'mesh:role:node'}]";
const STEPS: usize = 600;
const LIFETIME: Duration = Duration::from_hours(2);
/// One retires an old key, and two end a credential, with minutes to spare for the real time.
const LEAP: Duration = Duration::from_mins(65);

struct World {
    dev: DevMesh,
    trust: Trust,
    policy: Policy,
    banned: HashSet<PeerId>,
    revoked: HashSet<Token>,
}

struct Other {
    peer: PeerId,
    token: Token,
    was_allowed: bool,
    verdict: Option<Verdict>,
}

async fn enroll(dev: &DevMesh) -> Member {
    let enrollment = Enrollment::new(dev.url()).token(dev.bootstrap_token());
    enrollment.clock(dev.clock()).enroll().await.unwrap()
}

fn calc() -> Service {
    "mcp://calc".parse().unwrap()
}

fn granting(kinds: &[&str]) -> Policy {
    let grants = kinds.iter().flat_map(|kind| {
        ["service", "publish"].map(|right| format!("granted_{right}_all({kind:?}) <- role($any)"))
    });
    Policy::parse(grants.chain(["target_unrestricted(true) <- role($any)".into()])).unwrap()
}

impl World {
    async fn new() -> Self {
        let dev = DevMesh::builder().policy(GRANTS_NOTHING.parse().unwrap());
        let dev = dev.without_provider().start().await.unwrap();
        dev.set_credential_lifetime(LIFETIME);
        let (member, policy) = (enroll(&dev).await, granting(&["mcp"]));
        let trust = Trust::new(member.clone(), Labels::default(), Metrics::new(member.peer_id()));
        trust.set_policy(policy.clone());
        Self { dev, trust, policy, banned: HashSet::new(), revoked: HashSet::new() }
    }

    async fn other(&self) -> Other {
        let member = enroll(&self.dev).await;
        let token = member.credential().token().clone();
        Other { peer: member.peer_id(), token, was_allowed: false, verdict: None }
    }

    async fn change(&mut self, other: &mut Other, rng: &mut StdRng) {
        let member = &self.trust.member;
        match rng.random_range(0..8) {
            0 => {
                if !self.banned.remove(&other.peer) {
                    self.banned.insert(other.peer);
                }
                let now = self.trust.bans().now();
                self.trust.bans().reconcile(self.banned.clone(), now);
            }
            1 => {
                self.dev.revoke(&other.token).await.unwrap();
                self.trust.revoke(member.pull_revocations().await.unwrap());
                self.revoked.insert(other.token.clone());
            }
            2 => {
                self.policy =
                    granting([&["mcp"][..], &["a2a"], &["a2a", "mcp"]].choose(rng).unwrap());
                self.trust.set_policy(self.policy.clone());
            }
            3 => {
                self.dev.rotate().await;
                member.pull_keys().await.unwrap();
                member.refresh().await.unwrap();
            }
            4 | 5 => {
                self.dev.advance(LEAP);
                member.refresh().await.unwrap();
                member.pull_keys().await.unwrap();
            }
            _ => *other = self.other().await,
        }
    }

    /// Whether the peer is to be believed as a provider, and whether it may do `action`.
    fn expected(&self, Other { peer, token, .. }: &Other, action: &Action) -> (bool, bool) {
        let (own, now) = (self.trust.member.credential(), self.dev.clock().now());
        let new = Authorizer::new(own.trusted_keys(), own.token(), self.policy.clone());
        let stands = !self.banned.contains(peer) && !self.revoked.contains(token);
        let provider = new.verify(token, *peer, now);
        (
            stands && provider.and_then(|it| new.check_provider(&it, Some(&calc()))).is_ok(),
            stands && new.authorize(&Request::new(token, *peer, action.clone()), now).is_ok(),
        )
    }
}

#[tokio::test]
async fn every_change_reaches_the_next_request_of_a_caller_or_to_a_provider() {
    let (mut world, mut rng) = (World::new().await, StdRng::seed_from_u64(8));
    let mut others = [world.other().await, world.other().await];
    let (action, mut causes) = (Action::mcp("mcp://calc"), HashSet::new());
    for step in 0..STEPS {
        let other = &mut others[rng.random_range(0..2)];
        if rng.random_bool(0.4) {
            world.change(other, &mut rng).await;
        }
        let (is_believed, is_allowed) = world.expected(other, &action);

        let verdict = world.trust.authorize(&other.token, other.peer, action.clone()).await;
        assert_eq!(verdict.is_ok(), is_allowed, "step {step}: {verdict:?}");
        if std::mem::replace(&mut other.was_allowed, is_allowed) {
            causes.extend(verdict.err().map(|denial| std::mem::discriminant(&denial)));
        }

        if !other.verdict.as_ref().is_some_and(|kept| world.trust.still_holds(kept)) {
            let checked =
                world.trust.check_provider(other.token.clone(), other.peer, Some(calc()), &[]);
            other.verdict = checked.await.ok();
        }
        assert_eq!(other.verdict.is_some(), is_believed, "step {step}");
    }
    // A ban, a revocation, a policy, a retired key and an expiry.
    assert_eq!(causes.len(), 5, "not every cause has met a caller that was allowed before");
}
