//! A transport can only hang up on a peer, so it names the limit in its own log.

use std::fmt::Debug;

use tokio::sync::broadcast;
use tracing::{Event, Level, Subscriber, field::Field, subscriber::SetGlobalDefaultError};
use tracing_subscriber::{Layer, filter::filter_fn, layer::Context, prelude::*};

const BACKLOG: usize = 4096;

/// Passes on what Meshling logs, while someone listens.
pub(super) fn follow() -> Result<broadcast::WeakSender<String>, SetGlobalDefaultError> {
    let lines = broadcast::Sender::new(BACKLOG);
    let listening = lines.downgrade();
    // No spans: the registry's table of them never shrinks, and would count as a leak.
    let ours = filter_fn(|site| {
        site.is_event() && site.target().starts_with("meshling") && *site.level() <= Level::DEBUG
    });
    tracing::subscriber::set_global_default(
        tracing_subscriber::registry().with(Log(lines).with_filter(ours)),
    )?;
    Ok(listening)
}

struct Log(broadcast::Sender<String>);

impl<S: Subscriber> Layer<S> for Log {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        if self.0.receiver_count() > 0 {
            let mut line = String::new();
            event.record(&mut |field: &Field, value: &dyn Debug| {
                line += &format!("{field}={value:?} ")
            });
            self.0.send(line).ok();
        }
    }
}
