//! The few ways in which this crate drives the Datalog engine.

use std::{
    convert::Infallible,
    sync::LazyLock,
    time::{Duration, SystemTime},
};

use biscuit_auth::{
    Authorizer, AuthorizerBuilder, AuthorizerLimits, Biscuit,
    builder::{self, Fact, Rule, Term},
    error,
};
use meshling_wire::time::unix_seconds;

use crate::{Denial, baseline};

/// The engine's own default of 1 ms denies valid callers on a busy machine.
pub(crate) const TIME_BUDGET: Duration = Duration::from_secs(1);
pub(crate) const MAX_FACTS: u64 = 1000;
pub(crate) const MAX_ITERATIONS: u64 = 100;

/// Allows any token that is in force and passes its own checks.
pub(crate) static IN_FORCE: LazyLock<AuthorizerBuilder> =
    LazyLock::new(|| parse_baseline(&[baseline::TIME_CHECK, "allow if true;"]));

pub(crate) fn parse_baseline(sections: &[&str]) -> AuthorizerBuilder {
    AuthorizerBuilder::new()
        .code(sections.concat())
        .expect("the baseline is a constant that parses")
}

pub(crate) fn parse_rules(sections: &[&str]) -> Vec<Rule> {
    let rules = sections.iter().flat_map(|section| section.split_terminator(";\n"));
    rules
        .map(Rule::try_from)
        .collect::<Result<_, _>>()
        .expect("the baseline is a constant that parses")
}

/// Loads `program`, `facts` and the token's own statements. Nothing runs yet.
pub(crate) fn load(
    program: AuthorizerBuilder,
    facts: impl IntoIterator<Item = Fact>,
    biscuit: &Biscuit,
    max_time: Duration,
) -> Result<Authorizer, error::Token> {
    let limits =
        AuthorizerLimits { max_facts: MAX_FACTS, max_iterations: MAX_ITERATIONS, max_time };
    facts.into_iter().try_fold(program.set_limits(limits), AuthorizerBuilder::fact)?.build(biscuit)
}

/// Text enters Datalog only as terms, never as source.
pub(crate) fn fact(name: &str, texts: &[&str]) -> Fact {
    Fact::new(name.into(), texts.iter().map(|text| builder::string(text)).collect::<Vec<_>>())
}

pub(crate) fn time(now: SystemTime) -> Fact {
    builder::fact("time", &[Term::Date(unix_seconds(now))])
}

/// The terms of every `name` fact with `N` of them, leaving out what appended blocks claim.
pub(crate) fn rows<const N: usize>(
    world: &mut Authorizer,
    name: &str,
) -> Result<Vec<[Term; N]>, Denial> {
    struct Row(Vec<Term>);

    #[allow(clippy::infallible_try_from, reason = "the engine asks for this trait")]
    impl TryFrom<Fact> for Row {
        type Error = Infallible;

        fn try_from(fact: Fact) -> Result<Self, Infallible> {
            Ok(Self(fact.predicate.terms))
        }
    }

    let variables: Vec<_> = (0..N).map(|index| builder::var(&format!("v{index}"))).collect();
    let rows: Vec<Row> =
        world.query(builder::rule("row", &variables, &[builder::pred(name, &variables)]))?;
    Ok(rows.into_iter().filter_map(|row| row.0.try_into().ok()).collect())
}

/// The text of every `name` fact that has one, sorted.
pub(crate) fn texts(world: &mut Authorizer, name: &str) -> Result<Vec<String>, Denial> {
    let mut texts: Vec<_> = rows(world, name)?
        .into_iter()
        .filter_map(|row| if let [Term::Str(text)] = row { Some(text) } else { None })
        .collect();
    texts.sort();
    texts.dedup();
    Ok(texts)
}
