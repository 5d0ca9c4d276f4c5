use std::{
    fmt,
    sync::{Arc, LazyLock},
};

use biscuit_auth::{PublicKey, builder::Rule};
use biscuit_parser::builder::Scope;

use crate::{baseline, datalog, program::Program};

const CALL_DECISIONS: [&str; 4] = [
    // The authorizer explains a failed check by its position here.
    baseline::REPLAY_CHECK,
    baseline::TIME_CHECK,
    baseline::TARGET_CHECK,
    baseline::SERVICE_POLICIES,
];

static CALL_RULES: LazyLock<Vec<Rule>> =
    LazyLock::new(|| datalog::parse_rules(&[baseline::TARGET_RULES, baseline::HTTP_RULES]));

/// A mesh's rules, parsed once and joined with the baseline. The default has no rules, so only
/// the grants inside credentials count.
#[derive(Clone)]
pub struct Policy(Arc<Programs>);

struct Programs {
    rules: Vec<String>,
    reads_time: bool,
    call: Program,
    publish: Program,
}

impl Policy {
    /// Parses one Datalog rule per entry. One bad rule refuses them all.
    pub fn parse(rules: impl IntoIterator<Item = impl Into<String>>) -> Result<Self, PolicyError> {
        let rules: Vec<String> = rules.into_iter().map(Into::into).collect();
        let parsed = rules.iter().enumerate().map(|(index, text)| {
            parse_rule(text).ok_or_else(|| PolicyError { position: index + 1, rule: text.clone() })
        });
        let parsed = parsed.collect::<Result<Vec<_>, _>>()?;
        Ok(Self::joined(rules, &parsed))
    }

    /// The rules as they were given.
    pub fn rules(&self) -> &[String] {
        &self.0.rules
    }

    pub(crate) fn for_calls(&self) -> &Program {
        &self.0.call
    }

    pub(crate) fn for_publishing(&self) -> &Program {
        &self.0.publish
    }

    pub(crate) fn reads_time(&self) -> bool {
        self.0.reads_time
    }

    fn joined(rules: Vec<String>, parsed: &[Rule]) -> Self {
        Self(Arc::new(Programs {
            rules,
            reads_time: parsed.iter().flat_map(|rule| &rule.body).any(|fact| fact.name == "time"),
            call: Program::new(&CALL_DECISIONS, &[&CALL_RULES, parsed].concat()),
            publish: Program::new(&[baseline::PUBLISH_POLICIES], parsed),
        }))
    }
}

impl Default for Policy {
    fn default() -> Self {
        Self::joined(Vec::new(), &[])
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
    let rule: Rule = rule.scopes.iter().all(is_valid).then(|| rule.into())?;
    rule.validate_parameters().is_ok().then_some(rule)
}

/// An entry of a policy is not one Datalog rule.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("policy rule {position} is not one Datalog rule (`head <- body`, with no `;`): {rule:?}")]
pub struct PolicyError {
    position: usize,
    rule: String,
}
