//! Checks, policies and rules, of which the engine is given only the rules that could match.
//!
//! Datalog makes no new names or texts: each one in a derived fact was in a given fact, or in the
//! head of a rule. So a rule whose body asks for any other one can never match, and leaving it out
//! changes nothing. Most of a mesh's rules are about other callers' roles, and are of this kind.

use std::{collections::HashSet, time::Duration};

use biscuit_auth::{
    Authorizer, AuthorizerBuilder, Biscuit,
    builder::{Fact, Predicate, Rule, Term},
    datalog::SymbolTable,
    error,
};

use crate::datalog;

pub(crate) struct Program {
    decisions: AuthorizerBuilder,
    /// Each with the words that only a token or a request could supply.
    rules: Vec<(Rule, Vec<String>)>,
}

impl Program {
    /// `decisions` are the sections of the baseline that hold checks and policies.
    pub(crate) fn new(decisions: &[&str], rules: &[Rule]) -> Self {
        let derivable: HashSet<_> = rules.iter().flat_map(|rule| words(&rule.head)).collect();
        // A token does not list the words that every Biscuit knows.
        let built_in = SymbolTable::new();
        let needs = |rule: &Rule| {
            let asked = rule.body.iter().flat_map(words);
            asked
                .filter(|word| !derivable.contains(word) && built_in.get(word).is_none())
                .map(String::from)
                .collect()
        };
        Self {
            decisions: datalog::parse_baseline(decisions),
            rules: rules.iter().map(|rule| (rule.clone(), needs(rule))).collect(),
        }
    }

    /// Loads the program, `facts` and the token's own statements. Nothing runs yet.
    pub(crate) fn load(
        &self,
        facts: Vec<Fact>,
        biscuit: &Biscuit,
        budget: Duration,
    ) -> Result<Authorizer, error::Token> {
        let blocks = (0..biscuit.block_count()).map(|block| biscuit.block_symbols(block));
        let blocks = blocks.collect::<Result<Vec<_>, _>>()?;
        let in_token = blocks.iter().flatten().map(String::as_str);
        let given: HashSet<_> =
            in_token.chain(facts.iter().flat_map(|fact| words(&fact.predicate))).collect();
        let program = self
            .rules
            .iter()
            .filter(|(_, needs)| needs.iter().all(|word| given.contains(word.as_str())))
            .try_fold(self.decisions.clone(), |program, (rule, _)| program.rule(rule.clone()))?;
        datalog::load(program, facts, biscuit, budget)
    }
}

fn words(predicate: &Predicate) -> impl Iterator<Item = &str> {
    let texts = predicate.terms.iter().filter_map(|term| match term {
        Term::Str(text) => Some(text),
        _ => None,
    });
    texts.chain([&predicate.name]).map(String::as_str)
}
