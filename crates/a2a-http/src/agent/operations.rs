//! What an agent does for each method, whichever binding the request came by.

mod messages;
mod webhooks;

use futures::{StreamExt, stream, stream::BoxStream};
use http::{HeaderMap, StatusCode, request::Parts};
use serde::{Deserialize, de::DeserializeOwned};

use super::{Agent, fault::Fault, requester};
use crate::{
    Dialect, Event,
    dialect::{Method, VERSION_HEADER},
    drain::Drain,
    error::code,
    listing::or_its_text,
};

/// A request, with its binding's wrapping taken off.
pub(super) struct Call<'a> {
    pub(super) method: Method,
    pub(super) dialect: Dialect,
    /// As JSON.
    pub(super) params: &'a str,
    pub(super) request: Parts,
}

/// The JSON of each result.
pub(super) enum Output {
    Whole(String),
    /// A stream that had ended before anything was sent.
    Events(Vec<String>),
    Stream(BoxStream<'static, String>),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TaskParams {
    id: String,
    #[serde(default, alias = "history_length", deserialize_with = "or_its_text")]
    history_length: Option<usize>,
}

impl Agent {
    pub(super) async fn carry_out(&self, call: Call<'_>) -> Result<Output, Fault> {
        self.check_version(&call)?;
        let (tasks, dialect) = (self.tasks(), call.dialect);
        let caller = requester(&call.request);
        let whole = match call.method {
            Method::Send | Method::Stream => return self.take_message(call).await,
            Method::Subscribe => {
                let mut events = tasks.follow(&call.params::<TaskParams>()?.id, caller).await?;
                let first = events.next().await;
                // In 0.3 a stream ends where the task needs its caller.
                let state = first.as_ref().and_then(Event::state).unwrap_or_default();
                let rest =
                    if dialect == Dialect::V0_3 && state.is_settled() { 0 } else { usize::MAX };
                let events = stream::iter(first).chain(events.take(rest)).boxed();
                return Ok(self.stream(events, dialect, call.request.extensions.get().cloned()));
            }
            Method::Get => {
                let TaskParams { id, history_length } = call.params()?;
                dialect.task(&tasks.get(&id, caller).await?.with_history(history_length))
            }
            Method::Cancel => {
                dialect.task(&tasks.cancel(&call.params::<TaskParams>()?.id, caller).await?)
            }
            Method::List => {
                tasks.list(call.params::<Option<_>>()?.unwrap_or_default(), caller, dialect).await?
            }
            Method::ExtendedCard => {
                let card = self.cards.extended(&call.request.headers, dialect, &tasks.settings)?;
                let unknown =
                    Fault::unsupported("the extended card is for callers that the agent knows");
                caller.ok_or(unknown.with_status(StatusCode::UNAUTHORIZED))?;
                card.to_json()
            }
            Method::SetPushConfig
            | Method::GetPushConfig
            | Method::ListPushConfigs
            | Method::DeletePushConfig => self.manage_webhooks(&call).await?.to_string(),
        };
        Ok(Output::Whole(whole))
    }

    /// The extensions that the card declares and that `headers` ask for.
    pub(super) fn active_extensions(&self, headers: &HeaderMap) -> Vec<String> {
        let asked = [Dialect::V1, Dialect::V0_3]
            .map(|dialect| headers.get_all(dialect.extensions_header()));
        let is_asked = |uri: &String| {
            let lists = asked.iter().flatten().filter_map(|value| value.to_str().ok());
            lists.flat_map(|list| list.split(',')).any(|asked| asked.trim() == uri)
        };
        self.cards.extensions.iter().map(|declared| declared.uri.clone()).filter(is_asked).collect()
    }

    fn check_version(&self, call: &Call<'_>) -> Result<(), Fault> {
        let header = call.request.headers.get(VERSION_HEADER);
        let version = header.map(|value| value.as_bytes()).unwrap_or_default();
        let is_old = call.dialect == Dialect::V0_3 || version.starts_with(b"0.3");
        let is_known =
            version.is_empty() || version.starts_with(b"0.3") || version.starts_with(b"1.");
        match self.cards.speaks_v0_3 {
            true if !is_known => Err("this agent speaks A2A 1.0 and 0.3"),
            false if !is_known || is_old => Err("this agent speaks A2A 1.0"),
            _ => Ok(()),
        }
        .map_err(|message| Fault::new(code::VERSION_NOT_SUPPORTED, message))
    }

    /// It ends when the agent or its server has closed, so that its reader turns to another replica.
    fn stream(
        &self,
        events: BoxStream<'static, Event>,
        dialect: Dialect,
        server: Option<Drain>,
    ) -> Output {
        // The agent's tasks stop with its last handle, and this stream is one.
        let agent = self.clone();
        let events =
            stream::unfold((agent, events, server), async |(agent, mut events, server)| {
                let event = agent.unless_closed(events.next(), server.clone()).await??;
                Some((event, (agent, events, server)))
            });
        Output::Stream(events.map(move |event| dialect.event(&event)).boxed())
    }

    async fn unless_closed<T>(
        &self,
        work: impl Future<Output = T>,
        server: Option<Drain>,
    ) -> Option<T> {
        let server_closed = async {
            match &server {
                Some(server) => server.ended().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            done = work => Some(done),
            () = server_closed => None,
            () = self.tasks().drained.cancelled() => None,
        }
    }
}

impl Call<'_> {
    fn params<T: DeserializeOwned>(&self) -> Result<T, Fault> {
        serde_json::from_str(self.params).map_err(invalid_params)
    }
}

fn invalid_params(error: serde_json::Error) -> Fault {
    Fault::invalid(format!("invalid params: {error}"))
}
