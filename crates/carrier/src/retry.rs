//! Trying a request again, where that cannot make it run twice.

use std::time::Duration;

use http::{HeaderMap, Request, Response, StatusCode, header};
use meshling_runtime::time::{now, sleep};

use crate::{CarrierError, Outcome};

const FIRST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_mins(1);
const JITTER: f64 = 0.25;

/// In a request's extensions: it changes nothing, whatever its HTTP method.
#[derive(Clone, Copy, Debug)]
pub struct Harmless;

/// Whether `request` may run twice.
pub fn is_harmless<B>(request: &Request<B>) -> bool {
    request.method().is_safe() || request.extensions().get::<Harmless>().is_some()
}

/// Calls `send` up to `attempts` times, waiting 1 s, 2 s, 4 s and so on, or as `Retry-After`
/// asks, but never over a minute. Any request is repeated if it was never sent. A harmless one is
/// also repeated after a lost response, a 429 or a 5xx.
pub async fn with_retries<B, F>(
    attempts: u32,
    is_harmless: bool,
    mut send: impl FnMut() -> F,
) -> Result<Response<B>, CarrierError>
where
    F: Future<Output = Result<Response<B>, CarrierError>>,
{
    let mut backoff = FIRST_WAIT;
    for _ in 1..attempts {
        let asked = match send().await {
            Ok(response) if is_harmless && is_passing(response.status()) => {
                retry_after(response.headers())
            }
            Err(error) if error.outcome() == Outcome::NeverSent && !error.is_lasting() => None,
            Err(error) if error.outcome() == Outcome::MayHaveRun && is_harmless => None,
            last => return last,
        };
        let wait = asked.unwrap_or_else(|| backoff.mul_f64(1.0 + JITTER * rand::random::<f64>()));
        sleep(wait.min(LONGEST_WAIT)).await;
        backoff = (backoff * 2).min(LONGEST_WAIT);
    }
    send().await
}

/// Makes an attempt with a lease, such as a token or a session that was opened with one.
///
/// `discard_if_refused` looks at the result. If the other side turned that lease down without
/// acting, as with a 401, it sees that the lease is not given out again and returns `true`. Then
/// there is one more attempt, with a new lease. The last result is returned with its lease.
pub async fn with_renewal<Lease, Error, Leasing, Attempt>(
    lease: impl Fn() -> Leasing,
    attempt: impl Fn(&Lease) -> Attempt,
    discard_if_refused: impl Fn(&Lease, &Attempt::Output) -> bool,
) -> Result<(Lease, Attempt::Output), Error>
where
    Leasing: Future<Output = Result<Lease, Error>>,
    Attempt: Future,
{
    let mut is_renewed = false;
    loop {
        let lease = lease().await?;
        let result = attempt(&lease).await;
        if !discard_if_refused(&lease, &result) || is_renewed {
            return Ok((lease, result));
        }
        is_renewed = true;
    }
}

/// The longest that [`with_retries`] can take, if each attempt takes up to `each`.
pub fn longest(attempts: u32, each: Duration) -> Duration {
    each.saturating_add(LONGEST_WAIT).saturating_mul(attempts)
}

fn is_passing(status: StatusCode) -> bool {
    status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS
}

/// The wait that a `Retry-After` header asks for, in seconds or as a date. The caller must cap it.
/// A date that has passed gives `None`, or a server with a stale one would be asked without a pause.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name| headers.get(name)?.to_str().ok();
    let date = |name| httpdate::parse_http_date(text(name)?).ok();
    if let Ok(seconds) = text(header::RETRY_AFTER)?.parse() {
        return Some(Duration::from_secs(seconds));
    }
    // By the server's own clock, since ours may be wrong.
    let sent_at = date(header::DATE).unwrap_or_else(now);
    date(header::RETRY_AFTER)?.duration_since(sent_at).ok().filter(|wait| !wait.is_zero())
}
