//! Taking a prompt's name or a resource's URI to its server.

use std::sync::Arc;

use futures::{
    StreamExt,
    future::{BoxFuture, join},
    stream::BoxStream,
};
use meshling_mcp_relay::{Json, List, Object};
use serde::Serialize;
use serde_json::json;
use tokio::time::Instant;

use crate::{
    Error, Failure, Item, Items, Toolbox, engine::Timing, group::Live, links, servers::Server,
    uris::Owner,
};

impl Toolbox {
    /// Gets a prompt, and gives MCP's `GetPromptResult` as its server wrote it. `arguments` must
    /// serialize to an object of strings, or be `()`.
    pub async fn prompt(&self, name: &str, arguments: impl Serialize) -> Result<Json, Error> {
        let arguments = Json::arguments(arguments)?;
        let (server, own) = self.locate_prompt(name).await?;
        let params = Object::new().with("name", json!(own)).with("arguments", arguments);
        let result = server.client.request("prompts/get", params).await?;
        Ok(self.with_links(&server, result).into())
    }

    /// Reads a resource, and gives MCP's `ReadResourceResult` as its server wrote it. The URI may be
    /// from a list, a template, or a link in a result.
    pub async fn read(&self, uri: &str) -> Result<Json, Error> {
        let (server, own) = self.locate_resource(uri).await?;
        let result =
            server.client.request("resources/read", Object::new().with("uri", json!(own))).await?;
        Ok(self.contents_of(uri, &own, &server, result).into())
    }

    /// Gives the URI of each update of a resource, until the stream is dropped.
    pub async fn subscribe(&self, uri: &str) -> Result<BoxStream<'static, String>, Error> {
        let (server, own) = self.locate_resource(uri).await?;
        let updates = server.client.subscribe(&own).await?;
        let prefix = uri.strip_suffix(&own).unwrap_or_default().to_owned();
        let rules = self.rules().clone();
        let renamed = move |own: String| {
            std::future::ready(
                rules.admits_uri(server.group(), &own).then(|| format!("{prefix}{own}")),
            )
        };
        Ok(updates.filter_map(renamed).boxed())
    }

    /// `result` with its links under the toolbox's URIs.
    pub(crate) fn with_links(&self, server: &Server, result: Object) -> Object {
        match server.about.offers("resources") {
            true => links::renamed(result, self.uris(), server.group()),
            false => result,
        }
    }

    /// The result of reading `uri`, which may have parts, less those that are filtered out. They are
    /// named as `uri` is.
    pub(crate) fn contents_of(
        &self,
        uri: &str,
        own: &str,
        server: &Server,
        mut result: Object,
    ) -> Object {
        if let Some(contents) =
            result.get("contents").filter(|_| self.rules().has_filters()).and_then(Json::to_items)
        {
            let is_admitted = |part: &Json| {
                let uri = part.to_object().and_then(|part| part.read::<String>("uri"));
                uri.is_none_or(|uri| self.rules().admits_uri(server.group(), &uri))
            };
            result.set("contents", contents.into_iter().filter(is_admitted).collect::<Json>());
        }
        match uri.strip_suffix(own).filter(|prefix| !prefix.is_empty()) {
            Some(prefix) => links::renamed_by(result, &|own| Some(format!("{prefix}{own}"))),
            None => self.with_links(server, result),
        }
    }

    /// The prompt's server, and its name there.
    pub(crate) fn locate_prompt<'a>(
        &'a self,
        name: &'a str,
    ) -> BoxFuture<'a, Result<(Server, String), Error>> {
        Box::pin(async move {
            let mut servers = Vec::new();
            let mut failure = None;
            for live in self.find_servers(&|group| group.may_list(name)).await {
                match self.open(&live).await {
                    Ok(server) => servers.push(server),
                    Err(cause) => failure = failure.or(Some(unavailable(&live.group.label, cause))),
                }
            }
            let prompts = self.list_from(&servers, List::Prompts, far_future(), Vec::new()).await;
            let Some(prompt) = prompts.items.iter().find(|prompt| prompt.name == name) else {
                check_not_held(&prompts, |held| held.name == name)?;
                return Err(failure.unwrap_or_else(|| Error::UnknownPrompt(name.into())));
            };
            let server = servers.into_iter().find(|server| server.group().key == prompt.group_key);
            Ok((server.ok_or_else(|| Error::UnknownPrompt(name.into()))?, prompt.own_name.clone()))
        })
    }

    /// The server of a resource or a template, and its URI there.
    pub(crate) fn locate_resource<'a>(
        &'a self,
        uri: &'a str,
    ) -> BoxFuture<'a, Result<(Server, String), Error>> {
        Box::pin(async move {
            let unknown = || Error::UnknownResource(uri.into());
            let (owner, own) = match self.uris().owner_of(uri) {
                Some(known) => known,
                None => self.search_owner(uri).await?,
            };
            let lives = self.find_servers(&|group| owner.is(group)).await;
            let live: &Arc<Live> = lives.first().ok_or_else(unknown)?;
            if !self.rules().admits_uri(&live.group, own) {
                return Err(unknown());
            }
            let server =
                self.open(live).await.map_err(|cause| unavailable(&live.group.label, cause))?;
            if self.rules().pins.is_some() {
                self.check_pins_of(&server, own).await?;
            }
            Ok((server, own.to_owned()))
        })
    }

    /// For a URI that the toolbox has not shown: it may be from an earlier run, or from a text.
    async fn search_owner<'a>(&self, uri: &'a str) -> Result<(Owner, &'a str), Error> {
        let deadline = self.timing().deadline;
        let (mut servers, failures) = self.servers(deadline).await;
        for Failure { source, .. } in &failures {
            tracing::warn!(source, "a server that may have this resource cannot be asked");
        }
        servers.retain(|server| server.about.offers("resources"));
        if let ([only], []) = (&servers[..], &failures[..]) {
            return Ok((Owner::Key(only.group().key.clone()), uri));
        }
        for list in [List::Resources, List::Templates] {
            self.list_from(&servers, list, Instant::now() + deadline, Vec::new()).await;
        }
        if let Some(listed) = self.uris().owner_of(uri) {
            return Ok(listed);
        }
        // A tool may name a resource that is on no list, such as the page that shows its results.
        let quoted = json!(uri).to_string();
        let catalog = self.catalog().await;
        let tool =
            catalog.entries().find(|tool| tool.0.definition.json().as_str().contains(&quoted));
        match (tool, failures.into_iter().next()) {
            (Some(tool), _) => Ok((Owner::Key(tool.0.live.group.key.clone()), uri)),
            (None, Some(failure)) => Err(unavailable(&failure.source, failure.error)),
            (None, None) => Err(Error::UnknownResource(uri.into())),
        }
    }

    /// A resource is not read while it is held, or a template that it may be from.
    async fn check_pins_of(&self, server: &Server, own: &str) -> Result<(), Error> {
        let servers = std::slice::from_ref(server);
        let list = |list| self.list_from(servers, list, far_future(), Vec::new());
        let (resources, templates) = join(list(List::Resources), list(List::Templates)).await;
        check_not_held(&resources, |held| held.own_name == own)?;
        check_not_held(&templates, |held| {
            own.starts_with(held.own_name.split('{').next().unwrap_or_default())
        })
    }
}

/// It is an error too if that could not be found out.
fn check_not_held(listed: &Items, is_meant: impl Fn(&Item) -> bool) -> Result<(), Error> {
    if let Some(held) = listed.held.iter().find(|held| is_meant(held)) {
        return Err(Error::Held(held.name.clone()));
    }
    listed
        .failures
        .first()
        .map_or(Ok(()), |failure| Err(unavailable(&failure.source, failure.error.clone())))
}

fn unavailable(group: &str, cause: Error) -> Error {
    Error::Unavailable { group: group.into(), cause: cause.into() }
}

/// A request for one thing waits for its server as long as that server's own limits allow.
fn far_future() -> Instant {
    Instant::now() + Timing::LONGEST
}
