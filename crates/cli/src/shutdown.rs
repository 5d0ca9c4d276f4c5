use std::io;

/// What `work` gives, or `None` if a signal comes first.
pub(crate) async fn unless_requested<T>(work: impl Future<Output = T>) -> io::Result<Option<T>> {
    let requested = requested()?;
    tokio::select! {
        done = work => Ok(Some(done)),
        () = requested => Ok(None),
    }
}

/// Resolves at SIGINT, SIGTERM or SIGHUP. They are caught from this call on, not from the first poll.
#[cfg(unix)]
pub(crate) fn requested() -> io::Result<impl Future<Output = ()>> {
    use futures::future::select_all;
    use tokio::signal::unix::{SignalKind, signal};

    // Child servers have process groups of their own, and would outlive a closed terminal.
    let hangup = (!ignores_hangup()).then(SignalKind::hangup);
    let kinds = [SignalKind::interrupt(), SignalKind::terminate()].into_iter().chain(hangup);
    let mut signals = kinds.map(signal).collect::<io::Result<Vec<_>>>()?;
    Ok(async move {
        select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
    })
}

/// Whether we were started as `nohup` starts a program. Only Linux tells without `unsafe`, and
/// elsewhere that is assumed if there is no terminal.
#[cfg(unix)]
fn ignores_hangup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    match ignored.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()) {
        // SIGHUP is signal 1.
        Some(mask) => mask & 1 == 1,
        None => !io::IsTerminal::is_terminal(&io::stderr()),
    }
}

/// Resolves at Ctrl-C.
#[cfg(not(unix))]
pub(crate) fn requested() -> io::Result<impl Future<Output = ()>> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}
