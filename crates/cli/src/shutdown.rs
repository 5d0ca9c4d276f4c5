use std::io;

/// What `work` gives, or `None` if a signal comes first.
pub(crate) async fn unless_requested<T>(work: impl Future<Output = T>) -> io::Result<Option<T>> {
    let requested = requested()?;
    tokio::select! {
        done = work => Ok(Some(done)),
        () = requested => Ok(None),
        Some(()) = hung_up() => Ok(None),
    }
}

/// Child servers have process groups of their own, and would outlive a closed terminal. Without
/// one the signal is left alone, for `nohup`.
async fn hung_up() -> Option<()> {
    #[cfg(unix)]
    if io::IsTerminal::is_terminal(&io::stderr()) {
        use tokio::signal::unix::{SignalKind, signal};
        return signal(SignalKind::hangup()).ok()?.recv().await;
    }
    None
}

/// Resolves at SIGINT or SIGTERM. They are caught from this call on, not from the first poll.
#[cfg(unix)]
pub(crate) fn requested() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// Resolves at Ctrl-C.
#[cfg(not(unix))]
pub(crate) fn requested() -> io::Result<impl Future<Output = ()>> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}
