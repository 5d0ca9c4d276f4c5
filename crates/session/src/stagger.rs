use std::time::Duration;

use futures::{StreamExt, stream::FuturesUnordered};
use meshling_runtime::time::sleep;

/// The first of `attempts` to succeed, or else every failure. Each starts once the one before it has
/// failed or has had its `head_start`, so a silent one costs no more than that.
pub(crate) async fn first_success<T, E, F: Future<Output = Result<T, E>>>(
    attempts: Vec<F>,
    head_start: Duration,
) -> Result<T, Vec<E>> {
    let mut untried = attempts.into_iter();
    let mut racing = FuturesUnordered::new();
    let mut failures = Vec::new();
    loop {
        racing.extend(untried.next());
        tokio::select! {
            ended = racing.next() => match ended {
                Some(Ok(value)) => return Ok(value),
                Some(Err(failure)) => failures.push(failure),
                None => return Err(failures),
            },
            () = sleep(head_start), if untried.len() > 0 => {}
        }
    }
}
