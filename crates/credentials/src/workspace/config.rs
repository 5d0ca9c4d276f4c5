use std::{
    collections::BTreeMap,
    fmt,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};

use super::{
    Credential, Identity, Server, Skill, Transport,
    harness::HarnessFile,
    interpolate::Interpolator,
    schema::{Document, typed},
    skills,
};
use crate::{Error, Problem, Variables, templates};

const MASK: &str = "********";
/// The members of a credential's `config` that are known to hold no secret.
const SHOWN: [&str; 11] = [
    "env",
    "path",
    "endpoint",
    "provider",
    "owner",
    "vault_path",
    "secret_id",
    "key",
    "resource",
    "client_id",
    "client_metadata_url",
];

/// What a workspace declares, at one moment.
#[derive(Default, PartialEq)]
pub struct Config {
    name: String,
    written: Value,
    interpolated: Value,
    credentials: BTreeMap<String, Credential>,
    servers: Vec<Server>,
    values_in_commands: Vec<String>,
    skills: Vec<Skill>,
    skipped: Vec<String>,
    /// Each server that is from a harness's file, as a workspace would have it written, with that file.
    from_harnesses: Vec<(Value, PathBuf)>,
    harness_problems: Vec<String>,
}

impl Config {
    pub(super) fn new(
        dir: &Path,
        file: &Path,
        written: Value,
        variables: &Variables,
    ) -> Result<Self, Error> {
        let interpolator = Interpolator::new(dir, variables)?;
        let interpolated = interpolator.apply(&written);
        let document = Document::read(&interpolated)
            .map_err(|problems| Error::Invalid { file: file.into(), problems })?;
        let (skills, skipped) = skills::read_all(dir, &interpolator);
        let (credentials, servers) =
            (document.credentials.unwrap_or_default(), document.mcp_servers.unwrap_or_default());
        let entries = written["mcp_servers"].as_array().into_iter().flatten();
        let values_in_commands =
            entries.flat_map(|server| values_in_command(server, &interpolator)).collect();
        Ok(Self {
            values_in_commands,
            name: document.metadata.name,
            written,
            interpolated,
            credentials,
            servers,
            skills,
            skipped,
            ..Self::default()
        })
    }

    /// The workspace's own servers come first, and then those of an earlier file.
    pub(super) fn add_harness_file(
        &mut self,
        dir: &Path,
        file: &Path,
        variables: &Variables,
    ) -> Result<(), Error> {
        let interpolator = Interpolator::new(dir, variables)?;
        let read = HarnessFile::read(file, dir, variables, false)?;
        self.harness_problems.extend(read.problems);
        for mut written in read.servers {
            self.attach_login(&mut written);
            let server: Server =
                typed(&interpolator.apply(&written)).map_err(|problem| problem.in_file(file))?;
            match self.server(&server.id) {
                Ok(known) if *known == server => {}
                Ok(_) => self.harness_problems.push(format!(
                    "{} in {}: left out, since the workspace in {} or an earlier file has another server of that ID",
                    server.id,
                    file.display(), dir.display()
                )),
                Err(_) => {
                    self.values_in_commands.extend(values_in_command(&written, &interpolator));
                    self.servers.push(server);
                    self.from_harnesses.push((written, file.into()));
                }
            }
        }
        Ok(())
    }

    /// The workspace's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What `${NAME}` has put into the servers' commands. Any of it may be a secret.
    pub fn values_in_commands(&self) -> &[String] {
        &self.values_in_commands
    }

    /// Every credential, by name.
    pub fn credentials(&self) -> &BTreeMap<String, Credential> {
        &self.credentials
    }

    /// The credential of this name.
    pub fn credential(&self, name: &str) -> Result<&Credential, Error> {
        self.credentials
            .get(name)
            .ok_or_else(|| undeclared("credential", name, self.credentials.keys()))
    }

    /// Every MCP server, in the file's order, and then those of any harness's file.
    pub fn servers(&self) -> &[Server] {
        &self.servers
    }

    /// The MCP server with this ID.
    pub fn server(&self, id: &str) -> Result<&Server, Error> {
        let ids = self.servers.iter().map(|server| &server.id);
        self.servers
            .iter()
            .find(|server| server.id == id)
            .ok_or_else(|| undeclared("MCP server", id, ids))
    }

    /// Every skill, by ID.
    pub fn skills(&self) -> &[Skill] {
        &self.skills
    }

    /// The remote agent with this ID.
    pub fn agent(&self, id: &str) -> Result<&super::AgentSkill, Error> {
        let agents =
            || self.skills.iter().filter_map(|skill| Some((&skill.id, skill.agent.as_ref()?)));
        agents()
            .find_map(|(known, agent)| (known == id).then_some(agent))
            .ok_or_else(|| undeclared("agent", id, agents().map(|(id, _)| id)))
    }

    /// Why each file under `skills/` that was left out is not valid.
    pub fn skipped(&self) -> &[String] {
        &self.skipped
    }

    /// What is wrong with the entries of its [harnesses' files](crate::Builder::harness_file).
    pub fn harness_problems(&self) -> &[String] {
        &self.harness_problems
    }

    /// A top-level section, with its `${…}` filled in. It may hold secrets.
    pub fn section(&self, name: &str) -> &Value {
        &self.interpolated[name]
    }

    /// The names of the credentials that reaching a server takes.
    pub fn needs_of<'a>(&self, server: &'a Server) -> Vec<&'a str> {
        let (bearer, values) = match server.transport {
            Transport::Http => (server.credentials_ref.as_deref(), &server.headers),
            Transport::Stdio => (None, &server.env),
        };
        bearer
            .into_iter()
            .chain(values.values().flat_map(|value| templates::named_in(value)))
            .collect()
    }

    /// Whether each caller needs a session of their own with a server.
    pub fn is_per_user(&self, server: &Server) -> bool {
        let mut names = self.needs_of(server).into_iter().chain(server.credentials_ref.as_deref());
        names.any(|name| {
            self.credentials
                .get(name)
                .is_some_and(|credential| credential.identity == Identity::PerUser)
        })
    }

    /// Everything that names a credential, in words.
    pub fn users_of(&self, name: &str) -> Vec<String> {
        let servers = self.servers.iter().filter(|server| {
            let mut templated = server
                .env
                .values()
                .chain(server.headers.values())
                .flat_map(|value| templates::named_in(value));
            server.credentials_ref.as_deref() == Some(name) || templated.any(|named| named == name)
        });
        let skills =
            self.skills.iter().filter(|skill| skill.credentials().any(|named| named == name));
        let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
        let sinks =
            list(self.section("events")).into_iter().filter(|sink| sink["credentials_ref"] == name);
        let keys = list(&self.section("server")["auth"]["config"]["keys"]).into_iter();
        let keys = keys.filter(|key| key["key_ref"] == format!("credentials:{name}"));
        let packs = self.section("command_packs").to_string();
        servers
            .map(|server| format!("the server {}", server.id))
            .chain(skills.map(|skill| format!("the skill {}", skill.id)))
            .chain(sinks.map(|sink| format!("the event sink {}", sink["sink"])))
            .chain(keys.map(|key| format!("the API key of {}", key["client_id"])))
            .chain(
                templates::named_in(&packs)
                    .any(|named| named == name)
                    .then(|| "a command pack".into()),
            )
            .collect()
    }

    /// `{credentials, mcp_servers, events}` as they are written, less any literal that could be a
    /// secret.
    pub fn masked(&self) -> Value {
        let credentials = self.credentials.iter().map(|(name, credential)| {
            let written = &self.written["credentials"][name]["config"];
            let config: Value = SHOWN.iter().filter_map(|&key| Some((key, written.get(key)?.clone()))).collect();
            let mut entry = json!({"id": name, "source": credential.source, "config": config, "identity": credential.identity});
            credential.provider_id.iter().for_each(|id| entry["provider_id"] = json!(id));
            entry
        });
        let [servers, events] = ["mcp_servers", "events"].map(|section| {
            self.written[section]
                .as_array()
                .into_iter()
                .flatten()
                .cloned()
                .map(masked)
                .collect::<Value>()
        });
        json!({"credentials": credentials.map(masked).collect::<Value>(), "mcp_servers": servers, "events": events})
    }

    pub(super) fn harness_file_of(&self, id: &str) -> Option<&Path> {
        self.from_harnesses.iter().find(|(server, _)| server["id"] == id).map(|(_, file)| &**file)
    }

    /// With its `${…}` as they are.
    pub(super) fn written_endpoint(&self, id: &str) -> Result<String, Error> {
        self.server(id)?;
        let own = self.written["mcp_servers"].as_array().into_iter().flatten();
        let mut servers = own.chain(self.from_harnesses.iter().map(|(server, _)| server));
        let endpoint = servers
            .find(|server| server["id"] == id)
            .and_then(|server| server["endpoint"].as_str());
        endpoint
            .map(Into::into)
            .ok_or_else(|| Error::Login(format!("{id} is a command, so it takes no login")))
    }

    pub(super) fn written(&self) -> &Value {
        &self.written
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config")
            .field("credentials", &self.credentials)
            .field("servers", &self.servers)
            .finish_non_exhaustive()
    }
}

fn values_in_command(server: &Value, interpolator: &Interpolator<'_>) -> Vec<String> {
    let words = server["command"].as_array().into_iter().flatten().filter_map(Value::as_str);
    words.flat_map(|word| interpolator.values_in(word)).collect()
}

fn masked(mut entry: Value) -> Value {
    for pointer in secret_places(&entry, false) {
        entry.pointer_mut(&pointer).into_iter().for_each(|value| *value = MASK.into());
    }
    entry
}

/// Puts back what [`Config::masked`] hid.
pub(super) fn unmask(entry: &mut Value, before: &Value) -> Result<(), Problem> {
    for pointer in secret_places(entry, true) {
        let hidden = before.pointer(&pointer).ok_or_else(|| {
            Problem::other(format!("{pointer} is a mask, with no value behind it"))
        })?;
        entry.pointer_mut(&pointer).into_iter().for_each(|value| *value = hidden.clone());
    }
    Ok(())
}

/// Where an entry has a literal that could be a secret, or else a mask in its place. A sink's URL
/// is often one as a whole, and an endpoint can have one in its query or before its host.
fn secret_places(entry: &Value, is_masked: bool) -> Vec<String> {
    let members = ["env", "headers"].into_iter().flat_map(|member| {
        let names = entry[member]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(name, _)| name.replace('~', "~0").replace('/', "~1"));
        names.map(move |name| format!("/{member}/{name}"))
    });
    let places = members.chain(["/url", "/endpoint", "/config/endpoint"].map(Into::into));
    let is_wanted = |place: &String| match entry.pointer(place).map(Value::as_str) {
        None => false,
        Some(text) if is_masked => text == Some(MASK),
        Some(Some(url))
            if place.ends_with("/endpoint")
                && !place.starts_with("/env/")
                && !place.starts_with("/headers/") =>
        {
            url.contains(['?', '@'])
        }
        Some(text) => !text.is_some_and(templates::is_only_references),
    };
    places.filter(is_wanted).collect()
}

fn undeclared<'a>(
    kind: &'static str,
    name: &str,
    known: impl Iterator<Item = &'a String>,
) -> Error {
    Error::Undeclared { kind, name: name.into(), known: known.cloned().collect() }
}
