//! A server in another process, with a session of its own for each caller's. Nothing is shared,
//! so no caller can see another's messages.

mod bridge;
mod relay;
mod seats;

use std::{
    collections::HashMap,
    fmt,
    process::Command,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::{StreamExt, TryStreamExt};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Uri};
use meshling_carrier::{Body, Direct, urls};
use meshling_runtime::time::timeout;
use parking_lot::Mutex;

use self::seats::Seats;

use crate::{
    Error, FramedTransport, Gate, HttpTransport, MAX_MESSAGE, START_LIMIT, Session,
    gate::without_stopped_answer, platform,
};

const MAX_CHILDREN: usize = 64;
const MAX_HTTP_SESSIONS: usize = 1024;
const URL_PROBE: Duration = Duration::from_secs(2);

/// An MCP server at a URL or behind a command, to which callers' messages are passed.
pub struct Upstream {
    place: Place,
    caller_headers: Vec<HeaderName>,
    message_limit: usize,
    start_limit: Duration,
    seats: Seats,
    /// No caller gets more than half of them.
    shares: Mutex<HashMap<Vec<HeaderValue>, Weak<Seats>>>,
    /// Whether its last session got an answer to `initialize`.
    has_worked: AtomicBool,
}

enum Place {
    Url(Uri, Direct),
    Command(Box<dyn Fn() -> Command + Send + Sync>),
}

impl Upstream {
    /// A server that speaks Streamable HTTP, or the SSE transport that came before it.
    pub fn url(url: &str) -> Result<Self, Error> {
        let uri =
            urls::http_url(url).and_then(|url| url.as_str().parse().ok()).ok_or_else(|| {
                Error::Initialize(format!("{:?} is not an http(s) URL", urls::without_secrets(url)))
            })?;
        Ok(Self::new(Place::Url(uri, Direct::default()), MAX_HTTP_SESSIONS))
    }

    /// A server that speaks on stdio, started anew for each session. Its stderr is ours, unless
    /// the command says otherwise.
    pub fn command(command: impl Fn() -> Command + Send + Sync + 'static) -> Self {
        Self::new(Place::Command(Box::new(command)), MAX_CHILDREN)
    }

    /// Names every header that may describe a caller to [`serve`](Self::serve). A command does not
    /// inherit their variables from this process, where they could pass for a caller's.
    #[must_use]
    pub fn with_caller_headers(mut self, names: impl IntoIterator<Item = HeaderName>) -> Self {
        self.caller_headers.extend(names);
        self
    }

    /// Exchanges messages of up to `bytes` with the server, instead of [`MAX_MESSAGE`].
    #[must_use]
    pub fn with_message_limit(self, bytes: usize) -> Self {
        Self { message_limit: bytes, ..self }
    }

    /// Gives a command up to `limit` to start for a [`probe`](Self::probe), instead of [`START_LIMIT`].
    #[must_use]
    pub fn with_start_limit(self, limit: Duration) -> Self {
        Self { start_limit: limit, ..self }
    }

    /// Passes one session's messages both ways, the caller's through `gate`. A server at a URL is
    /// sent `caller` as headers, and a command gets them as variables: `X_USER` for `x-user`.
    pub async fn serve(&self, transport: FramedTransport, gate: impl Gate, caller: &HeaderMap) {
        relay::run(self, transport, gate, caller).await;
    }

    /// Opens and closes a session. A command is started for that only until it has worked, and
    /// again after it has failed a caller.
    pub async fn probe(&self) -> Result<(), Error> {
        let limit = match self.place {
            Place::Url(..) => URL_PROBE,
            Place::Command(_) if self.has_worked.load(Ordering::Relaxed) => return Ok(()),
            Place::Command(_) => self.start_limit,
        };
        let server = self.open(&HeaderMap::new())?;
        let session = Session::builder().start_limit(limit).over_frames(server).await?;
        self.has_worked.store(true, Ordering::Relaxed);
        timeout(URL_PROBE, session.close()).await.ok();
        Ok(())
    }

    fn new(place: Place, max_sessions: usize) -> Self {
        let (shares, has_worked) = Default::default();
        Self {
            place,
            caller_headers: Vec::new(),
            message_limit: MAX_MESSAGE,
            start_limit: START_LIMIT,
            seats: Seats::new(max_sessions),
            shares,
            has_worked,
        }
    }

    fn seats_of(&self, caller: &HeaderMap) -> Arc<Seats> {
        let mut shares = self.shares.lock();
        shares.retain(|_, share| share.strong_count() > 0);
        let known = shares.entry(caller.values().cloned().collect()).or_default();
        let share = known.upgrade().unwrap_or_else(|| Seats::new(self.seats.count / 2).into());
        *known = Arc::downgrade(&share);
        share
    }

    fn open(&self, caller: &HeaderMap) -> Result<FramedTransport, Error> {
        let server = match &self.place {
            Place::Url(uri, direct) => {
                let caller = Arc::new(caller.clone());
                let described = move |mut request: Request<Body>| {
                    request.headers_mut().extend(HeaderMap::clone(&caller));
                    request
                };
                let service = tower::util::MapRequest::new(direct.clone(), described);
                HttpTransport::new(service, uri.clone())
                    .with_message_limit(self.message_limit)
                    .into_frames()
            }
            Place::Command(command) => {
                let mut command = command();
                for name in &self.caller_headers {
                    command.env_remove(variable_of(name));
                }
                for (name, value) in caller {
                    command.env(variable_of(name), &*String::from_utf8_lossy(value.as_bytes()));
                }
                let child = platform::start_child(command, self.message_limit)?;
                FramedTransport::from_halves(
                    child.sender,
                    child.incoming.map_ok(without_stopped_answer).boxed(),
                )
            }
        };
        Ok(bridge::to_any_revision(server, matches!(self.place, Place::Url(..))))
    }
}

fn variable_of(header: &HeaderName) -> String {
    header.as_str().to_ascii_uppercase().replace('-', "_")
}

impl fmt::Debug for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Upstream").finish_non_exhaustive()
    }
}
