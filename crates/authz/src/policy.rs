use std::{
    fmt,
    sync::{Arc, LazyLock},
};

use biscuit_auth::{AuthorizerBuilder, PublicKey, builder::Rule};
use biscuit_parser::builder::Scope;

use crate::{baseline, datalog};

static CALL_BASELINE: LazyLock<AuthorizerBuilder> = LazyLock::new(|| {
    datalog::parse_baseline(&[
        // The authorizer explains a failed check by its position here.
        baseline::REPLAY_CHECK,
        baseline::TIME_CHECK,
        baseline::TARGET_CHECK,
        baseline::SERVICE_POLICIES,
        baseline::TARGET_RULES,
        baseline::HTTP_RULES,
    ])
});

static PUBLISH_BASELINE: LazyLock<AuthorizerBuilder> =
    LazyLock::new(|| datalog::parse_baseline(&[baseline::PUBLISH_POLICIES]));

/// A mesh's rules, parsed once and joined with the baseline. The default has no rules, so only
/// the grants inside credentials count.
#[derive(Clone)]
pub struct Policy(Arc<Programs>);

struct Programs {
    rules: Vec<String>,
    reads_time: bool,
    call: AuthorizerBuilder,
    publish: AuthorizerBuilder,
}

impl Policy {
    /// Parses one Datalog rule per entry. One bad rule refuses them all.
    pub fn parse(rules: impl IntoIterator<Item = impl Into<String>>) -> Result<Self, PolicyError> {
        let rules: Vec<String> = rules.into_iter().map(Into::into).collect();
        let (mut parsed, mut reads_time) = (AuthorizerBuilder::new(), false);
        for (index, text) in rules.iter().enumerate() {
            parsed = parse_rule(text)
                .inspect(|rule| reads_time |= rule.body.iter().any(|fact| fact.name == "time"))
                .and_then(|rule| parsed.rule(rule).ok())
                .ok_or_else(|| PolicyError { position: index + 1, rule: text.clone() })?;
        }
        Ok(Self::joined(rules, parsed, reads_time))
    }

    /// The rules as they were given.
    pub fn rules(&self) -> &[String] {
        &self.0.rules
    }

    pub(crate) fn for_calls(&self) -> &AuthorizerBuilder {
        &self.0.call
    }

    pub(crate) fn for_publishing(&self) -> &AuthorizerBuilder {
        &self.0.publish
    }

    pub(crate) fn reads_time(&self) -> bool {
        self.0.reads_time
    }

    fn joined(rules: Vec<String>, parsed: AuthorizerBuilder, reads_time: bool) -> Self {
        let call = CALL_BASELINE.clone().merge(parsed.clone());
        Self(Arc::new(Programs {
            rules,
            reads_time,
            call,
            publish: PUBLISH_BASELINE.clone().merge(parsed),
        }))
    }
}

impl Default for Policy {
    fn default() -> Self {
        Self::joined(Vec::new(), AuthorizerBuilder::new(), false)
    }
}

impl fmt::Debug for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Policy({} rules)", self.rules().len())
    }
}

/// biscuit-auth's own conversion panics on a rule that is `trusting` an invalid key.
fn parse_rule(text: &str) -> Option<Rule> {
    let (_, rule) = biscuit_parser::parser::rule(text).ok()?;
    let is_valid = |scope: &Scope| match scope {
        Scope::PublicKey(named) => {
            PublicKey::from_bytes(&named.key, named.algorithm.clone().into()).is_ok()
        }
        _ => true,
    };
    rule.scopes.iter().all(is_valid).then(|| rule.into())
}

/// An entry of a policy is not one Datalog rule.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("policy rule {position} is not one Datalog rule (`head <- body`, with no `;`): {rule:?}")]
pub struct PolicyError {
    position: usize,
    rule: String,
}
