//! Prompts, resources, templates and instructions: their names, filters and pins.

use std::{collections::HashSet, sync::Arc};

use futures::future::{BoxFuture, join_all};
use meshling_mcp_relay::{Json, List, Object};
use serde_json::json;
use tokio::time::{Instant, timeout_at};

use crate::{Error, Failure, Toolbox, digest, mend, pins::Pin, servers::Server};

const INSTRUCTIONS: &str = "instructions";

/// A server's prompt, resource, resource template or instructions.
#[derive(Clone, Debug)]
pub struct Item {
    pub(crate) name: String,
    pub(crate) own_name: String,
    source: Arc<str>,
    pub(crate) group_key: Arc<str>,
    members: Object,
    /// `None` for a toolbox with no pins.
    pub(crate) pin: Option<Pin>,
}

/// The items of one kind, at one moment.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Items {
    /// In the order of their servers, and then in each server's own.
    pub items: Vec<Item>,
    /// Those that have changed since they were pinned, as they are now.
    pub held: Vec<Item>,
    /// The sources and servers that could not be asked.
    pub failures: Vec<Failure>,
}

impl Items {
    pub(crate) fn log_held(&self) {
        for item in &self.held {
            tracing::warn!(
                item = item.name,
                "it has changed since it was pinned, and is held until it is approved"
            );
        }
    }
}

impl Item {
    /// What it is asked for by: a prompt's name, a resource's URI, or a template.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Where it is from, as [`Entry::source`](crate::Entry::source) says of a tool.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// What its server says of it, which may be nothing. For instructions, it is their text.
    pub fn description(&self) -> String {
        self.members.read("description").unwrap_or_default()
    }

    /// Its whole definition, as an MCP client is given it.
    pub fn json(&self) -> Json {
        self.members.clone().into()
    }

    /// The SHA-256 of its definition in hex, which is what a pin holds.
    pub fn digest(&self) -> String {
        self.pin.as_ref().map_or_else(|| digest::of_item(&self.members), |pin| pin.digest.clone())
    }
}

impl Toolbox {
    /// Every server's prompts, each named as a tool would be.
    pub async fn prompts(&self) -> Items {
        self.list(List::Prompts).await
    }

    /// Every server's resources. Each has its own URI, unless another server has claimed that.
    pub async fn resources(&self) -> Items {
        self.list(List::Resources).await
    }

    /// Every server's resource templates, which are kept apart as its resources are.
    pub async fn templates(&self) -> Items {
        self.list(List::Templates).await
    }

    /// The instructions of each server that starts within half of the deadline. A harness waits for
    /// these before it does anything else, so one slow server must not use up its patience.
    pub async fn instructions(&self) -> Items {
        let (servers, failures) = self.servers(self.timing().deadline / 2).await;
        self.instructions_of(&servers, failures).await
    }

    /// Pins a [held](Items::held) item as it is now, which lets it back in.
    pub async fn approve_item(&self, item: &Item) -> Result<(), Error> {
        match item.pin.clone() {
            Some(pin) => self.rules().approve(pin).await,
            None => Ok(()),
        }
    }

    pub(crate) async fn instructions_of(
        &self,
        servers: &[Server],
        failures: Vec<Failure>,
    ) -> Items {
        let item_of = |server: &Server| {
            let text = server.about.instructions.as_ref().filter(|text| !text.trim().is_empty())?;
            let name = server.group().plain_name(INSTRUCTIONS);
            let members = Object::new().with("name", json!(name)).with("description", json!(text));
            let item = self.item(server, INSTRUCTIONS, name, INSTRUCTIONS.into(), members);
            self.rules().admits_instructions(server.group(), INSTRUCTIONS).then_some(item)
        };
        self.vouched(servers.iter().filter_map(item_of).collect(), failures).await
    }

    /// For any list but the tools.
    pub(crate) fn list(&self, list: List) -> BoxFuture<'_, Items> {
        Box::pin(async move {
            let deadline = self.timing().deadline;
            let until = Instant::now() + deadline;
            let (servers, failures) = self.servers(deadline).await;
            // One that has only just started still gets a chance to answer.
            self.list_from(&servers, list, until.max(Instant::now() + deadline / 2), failures).await
        })
    }

    pub(crate) async fn list_from(
        &self,
        servers: &[Server],
        list: List,
        until: Instant,
        mut failures: Vec<Failure>,
    ) -> Items {
        let offering = || servers.iter().filter(|server| server.about.offers(list.capability()));
        let listings =
            join_all(offering().map(|server| timeout_at(until, server.client.list(list)))).await;
        let mut taken = HashSet::new();
        let mut items = Vec::new();
        for (server, listed) in offering().zip(listings) {
            match listed {
                Ok(Ok(listed)) => {
                    items.extend(
                        listed
                            .into_iter()
                            .filter_map(|json| self.admit(server, list, json, &mut taken)),
                    );
                }
                Ok(Err(error)) => failures.push(server.failure(error.into())),
                Err(_) => failures.push(server.failure(Error::Late(self.timing().deadline))),
            }
        }
        self.vouched(items, failures).await
    }

    /// Names an item, unless it is unusable or filtered out. Filters come after names, so that a
    /// filter never renames one.
    fn admit(
        &self,
        server: &Server,
        list: List,
        json: Json,
        taken: &mut HashSet<String>,
    ) -> Option<Item> {
        let group = server.group();
        let members = json.with_whole_characters().to_object().unwrap_or_default();
        let Some(own) = members.read::<String>(list.key()).filter(|own| !own.is_empty()) else {
            tracing::warn!(
                source = &*group.label,
                "left out one of the {} that has no {}",
                list.member(),
                list.key()
            );
            return None;
        };
        let (name, is_admitted) = if list == List::Prompts {
            let plain = group.plain_name(&own);
            let is_free = group.can_use(&own, &plain) && !taken.contains(&plain);
            let name = if is_free { plain.clone() } else { group.distinct_name(&own) };
            let is_admitted = self.rules().admits(group, &own, &plain, &name);
            (name, is_admitted)
        } else {
            (self.uris().claim(group, list, &own), self.rules().admits_uri(group, &own))
        };
        if !taken.insert(name.clone()) || !is_admitted {
            return None;
        }
        let members =
            mend::item(members.with(list.key(), json!(name)), &own, self.rules().pins.is_some());
        Some(self.item(server, list.member(), name, own, members))
    }

    fn item(
        &self,
        server: &Server,
        kind: &str,
        name: String,
        own_name: String,
        members: Object,
    ) -> Item {
        let pin = self.rules().pins.as_ref().map(|_| Pin {
            group: format!("{}#{kind}", server.live.pin_key),
            name: own_name.clone(),
            digest: digest::of_item(&members),
        });
        Item {
            name,
            own_name,
            source: server.group().label.clone(),
            group_key: server.group().key.clone(),
            members,
            pin,
        }
    }

    /// Sets apart those that are not as they were pinned. Without its pins, none can be vouched for.
    async fn vouched(&self, items: Vec<Item>, mut failures: Vec<Failure>) -> Items {
        let pins = items.iter().filter_map(|item| item.pin.clone()).collect();
        match self.rules().changed(pins).await {
            Ok(changed) => {
                let is_held =
                    |item: &Item| item.pin.as_ref().is_some_and(|pin| changed.contains(pin));
                let (held, items) = items.into_iter().partition(is_held);
                Items { items, held, failures }
            }
            Err(error) => {
                failures.push(Failure { source: "pins".into(), error });
                Items { failures, ..Items::default() }
            }
        }
    }
}
