//! A policy as the Datalog rules that `/policies` serves.

use meshling_wire::{Service, ServiceType};

use super::{
    Document, Role,
    grants::{self, Grant, Pattern, Use},
    plain,
};

const EVERYONE: &str = "mesh:system:authenticated";

/// Bindings, then roles, then egress destinations.
pub(super) fn rules(document: &Document) -> Result<Vec<String>, String> {
    let mut rules = Vec::new();
    for binding in &document.bindings {
        for member in &binding.members {
            rules.push(format!(
                "{} <- {}",
                has_role(&binding.role)?,
                Member::parse(member)?.condition()
            ));
        }
    }
    for role in &document.roles {
        rules.extend(
            of_role(role).map_err(|problem| format!("in the role {:?}, {problem}", role.name))?,
        );
    }
    for destination in &document.egress {
        let host = Service::new(ServiceType::Egress, &destination.name)
            .map_err(|error| error.to_string())?;
        for server in &destination.served_by {
            let condition = match plain(server)?.split_once('=') {
                Some((key, value)) => Grant::new("label", &[key, value]),
                None => has_role(server)?,
            };
            let grants = ["granted_service_exact", "granted_publish_exact"]
                .map(|name| Grant::new(name, &["egress", host.name()]));
            rules.extend(grants.map(|grant| format!("{grant} <- {condition}")));
        }
    }
    Ok(rules)
}

/// A custom entry without its closing semicolons.
pub(super) fn statement(entry: &str) -> &str {
    entry.trim().trim_end_matches(';').trim_end()
}

/// Whom a binding names.
pub(super) struct Member<'a>(Pattern<'a>);

impl<'a> Member<'a> {
    pub(super) fn parse(entry: &'a str) -> Result<Self, String> {
        if entry == EVERYONE {
            return Ok(Self(Pattern::Everything));
        }
        match Pattern::target(entry)? {
            Pattern::Everything | Pattern::All(_) => Err(format!(
                "the member {entry:?} is only a wildcard; write {EVERYONE} for everyone"
            )),
            pattern => Ok(Self(pattern)),
        }
    }

    pub(super) fn matches(&self, identity: &[(&str, String)]) -> bool {
        identity.iter().any(|(fact, value)| self.0.covers(fact, value))
    }

    fn condition(&self) -> String {
        match &self.0 {
            Pattern::Everything | Pattern::All(_) => "true".into(),
            Pattern::Suffix(fact, suffix) => format!("{fact}($v), $v.ends_with(\"{suffix}\")"),
            Pattern::Prefix(fact, prefix) => format!("{fact}($v), $v.starts_with(\"{prefix}\")"),
            Pattern::Exact(fact, value) => Grant::new(*fact, &[value]).to_string(),
        }
    }
}

fn of_role(role: &Role) -> Result<Vec<String>, String> {
    let condition = has_role(&role.name)?;
    role.allowed_ingress.iter().try_for_each(super::IngressGrant::validate)?;
    let granted =
        grants::of(&[role], Use::Rules)?.into_iter().map(|grant| format!("{grant} <- {condition}"));
    let custom = role.custom_datalog.iter().map(|entry| statement(entry)).map(|entry| {
        let is_fact = biscuit_auth::builder::Fact::try_from(entry).is_ok();
        match entry.split_once("<-") {
            Some((head, body)) if !is_fact => {
                format!("{} <- {condition}, {}", head.trim(), body.trim())
            }
            _ => format!("{entry} <- {condition}"),
        }
    });
    Ok(granted.chain(custom).collect())
}

fn has_role(name: &str) -> Result<Grant, String> {
    Ok(Grant::new("role", &[plain(name).map_err(|problem| format!("the role name {problem}"))?]))
}
