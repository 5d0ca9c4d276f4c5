//! A role's entries as facts, which go into tokens as terms and into rules as text.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use biscuit_auth::builder::{Fact, Term};
use meshling_identity::PeerId;
use meshling_wire::{Service, ServiceType, path};

use super::{HttpGrant, Role, plain};

pub(super) const IDENTITY_FACTS: [&str; 5] = ["node", "user", "email", "group", "idp_role"];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Use {
    Token { may_publish: bool },
    Rules,
}

#[derive(Clone, PartialEq)]
pub(in crate::mesh) struct Grant {
    name: String,
    texts: Vec<String>,
    set: BTreeSet<String>,
}

impl Grant {
    /// With no texts, its one term is `true`.
    pub(in crate::mesh) fn new(name: impl Into<String>, texts: &[&str]) -> Self {
        Self {
            name: name.into(),
            texts: texts.iter().map(ToString::to_string).collect(),
            set: BTreeSet::new(),
        }
    }

    pub(in crate::mesh) fn to_fact(&self) -> Fact {
        let mut terms: Vec<_> = self.texts.iter().cloned().map(Term::Str).collect();
        terms.extend(
            (!self.set.is_empty())
                .then(|| Term::Set(self.set.iter().cloned().map(Term::Str).collect())),
        );
        terms.extend(terms.is_empty().then_some(Term::Bool(true)));
        Fact::new(self.name.clone(), terms)
    }

    fn with_set(self, set: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { set: set.into_iter().map(Into::into).collect(), ..self }
    }
}

/// A set is written in brackets, as Go writes it. Every member evaluates that correctly.
impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quoted = |text| format!("\"{text}\"");
        let mut terms: Vec<_> = self.texts.iter().map(quoted).collect();
        terms.extend(
            (!self.set.is_empty()).then(|| {
                format!("[{}]", self.set.iter().map(quoted).collect::<Vec<_>>().join(", "))
            }),
        );
        write!(
            f,
            "{}({})",
            self.name,
            if terms.is_empty() { "true".into() } else { terms.join(", ") }
        )
    }
}

/// Services, HTTP grants, targets, then publishing, each fact once.
pub(super) fn of(roles: &[&Role], purpose: Use) -> Result<Vec<Grant>, String> {
    let (mut services, mut http, mut targets, mut publish) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for role in roles {
        for entry in role
            .allowed_services
            .iter()
            .filter(|&entry| role.http.iter().all(|narrowed| narrowed.service != *entry))
        {
            services.push(Pattern::service(entry)?);
        }
        for grant in &role.http {
            if !role.allowed_services.contains(&grant.service) {
                return Err(format!(
                    "the http grant for {:?} narrows no entry of allowed_services",
                    grant.service
                ));
            }
            http.extend(narrowed(grant)?);
        }
        for entry in &role.allowed_targets {
            targets.push(Pattern::target(entry)?);
        }
        for entry in
            role.allowed_publish.iter().filter(|_| purpose != Use::Token { may_publish: false })
        {
            publish.push(Pattern::service(entry)?);
        }
    }

    let any_target =
        if purpose == Use::Rules { "target_unrestricted" } else { "granted_target_all_facts" };
    let is_restricted = purpose == Use::Rules
        && targets.iter().any(|target| !matches!(target, Pattern::Everything));
    let all = [
        facts("granted_service", "granted_service_all_types", &services),
        http,
        facts("granted_target", any_target, &targets),
        is_restricted.then(|| Grant::new("target_restricted", &[])).into_iter().collect(),
        facts("granted_publish", "granted_publish_all_types", &publish),
    ];
    Ok(all.into_iter().flatten().fold(Vec::new(), |mut once, grant| {
        once.extend((!once.contains(&grant)).then_some(grant));
        once
    }))
}

pub(super) enum Pattern<'a> {
    Everything,
    All(&'a str),
    Suffix(&'a str, &'a str),
    Prefix(&'a str, &'a str),
    Exact(&'a str, String),
}

impl<'a> Pattern<'a> {
    pub(super) fn covers(&self, kind: &str, value: &str) -> bool {
        match self {
            Self::Everything => true,
            Self::All(own) => *own == kind,
            Self::Suffix(own, suffix) => *own == kind && value.ends_with(suffix),
            Self::Prefix(own, prefix) => *own == kind && value.starts_with(prefix),
            Self::Exact(own, name) => *own == kind && value == name,
        }
    }

    /// `<fact>:<value>`, where the value may start or end with `*`.
    pub(super) fn target(entry: &'a str) -> Result<Self, String> {
        match plain(entry)?.split_once(':') {
            None if entry == "*" => Ok(Self::Everything),
            Some(("node", peer)) if peer != "*" => Ok(Self::Exact(
                "node",
                peer.parse::<PeerId>().map_err(|error| error.to_string())?.to_string(),
            )),
            Some((fact, value)) if IDENTITY_FACTS.contains(&fact) && !value.is_empty() => {
                Ok(Self::of(fact, value))
            }
            _ => Err(format!(
                "{entry:?} must be * or <fact>:<value>, with a fact from {}",
                IDENTITY_FACTS.join(", ")
            )),
        }
    }

    pub(super) fn service(entry: &'a str) -> Result<Self, String> {
        let is_name = |name: &str| {
            let fixed = name.strip_prefix("*.").or_else(|| name.strip_suffix(".*")).unwrap_or(name);
            name == "*" || Service::new(ServiceType::Mcp, fixed).is_ok()
        };
        match entry.split_once("://") {
            None if entry == "*" => Ok(Self::Everything),
            Some((kind, name))
                if (kind == "system" || kind.parse::<ServiceType>().is_ok()) && is_name(name) =>
            {
                Ok(Self::of(kind, name))
            }
            _ => Err(format!(
                "{entry:?} must be * or a service such as mcp://calc, mcp://*, mcp://*.corp or mcp://calc.*"
            )),
        }
    }

    fn of(kind: &'a str, name: &'a str) -> Self {
        match (name.strip_prefix('*'), name.strip_suffix('*')) {
            (Some(""), _) => Self::All(kind),
            (Some(suffix), _) => Self::Suffix(kind, suffix),
            (_, Some(prefix)) => Self::Prefix(kind, prefix),
            _ => Self::Exact(kind, name.into()),
        }
    }
}

/// The wildcards, then one sorted set for each kind.
fn facts(family: &str, everything: &str, patterns: &[Pattern<'_>]) -> Vec<Grant> {
    let (mut grants, mut sets) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for pattern in patterns {
        match pattern {
            Pattern::Everything => grants.push(Grant::new(everything, &[])),
            Pattern::All(kind) => grants.push(Grant::new(format!("{family}_all"), &[kind])),
            Pattern::Suffix(kind, suffix) => {
                grants.push(Grant::new(format!("{family}_suffix"), &[kind, suffix]))
            }
            Pattern::Prefix(kind, prefix) => {
                grants.push(Grant::new(format!("{family}_prefix"), &[kind, prefix]))
            }
            Pattern::Exact(kind, name) => sets.entry(*kind).or_default().push(name),
        }
    }
    grants.extend(
        sets.into_iter()
            .map(|(kind, names)| Grant::new(format!("{family}_set"), &[kind]).with_set(names)),
    );
    grants
}

fn narrowed(grant: &HttpGrant) -> Result<Vec<Grant>, String> {
    let invalid = |problem: &str| Err(format!("the http grant for {:?} {problem}", grant.service));
    if grant.methods.is_empty() && grant.paths.is_empty() {
        return invalid("must list methods or paths");
    }
    if grant.methods.iter().any(|method| {
        method == "CONNECT" || !method.bytes().all(|b| b.is_ascii_uppercase() || b == b'-')
    }) {
        return invalid("must list methods in upper case, and not CONNECT");
    }
    if !grant
        .paths
        .iter()
        .map(|pattern| pattern.strip_suffix('*').unwrap_or(pattern))
        .all(|fixed| path::is_safe(fixed) && !fixed.contains('*'))
    {
        return invalid("must list safe paths that start with /, with * only at the end");
    }

    let pattern = Pattern::service(&grant.service)?;
    let (shape, key, terms) = match &pattern {
        Pattern::Everything => ("all_types", ["*", "*"], 0),
        Pattern::All(kind) => ("all", [*kind, "*"], 1),
        Pattern::Suffix(kind, suffix) => ("suffix", [*kind, *suffix], 2),
        Pattern::Prefix(kind, prefix) => ("prefix", [*kind, *prefix], 2),
        Pattern::Exact(kind, name) => ("exact", [*kind, name.as_str()], 2),
    };
    let methods = if grant.methods.is_empty() { "granted_method_any" } else { "granted_method" };
    let mut facts = vec![
        Grant::new(format!("http_granted_service_{shape}"), &key[..terms]),
        Grant::new(methods, &key).with_set(&grant.methods),
    ];
    let (prefixes, exact): (Vec<_>, Vec<_>) =
        grant.paths.iter().partition(|pattern| pattern.ends_with('*'));
    facts.extend(grant.paths.is_empty().then(|| Grant::new("granted_path_any", &key)));
    facts.extend(
        (!exact.is_empty()).then(|| Grant::new("granted_path_exact", &key).with_set(exact)),
    );
    facts.extend(prefixes.iter().map(|prefix| {
        Grant::new("granted_path_prefix", &[key[0], key[1], prefix.trim_end_matches('*')])
    }));
    Ok(facts)
}
