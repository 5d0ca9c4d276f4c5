//! Trying a request again, where that cannot make it run twice.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, Request, Response, StatusCode, header};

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
        tokio::time::sleep(wait.min(LONGEST_WAIT)).await;
        backoff = (backoff * 2).min(LONGEST_WAIT);
    }
    send().await
}

/// The longest that [`with_retries`] can take, if each attempt takes up to `each`.
pub fn longest(attempts: u32, each: Duration) -> Duration {
    each.saturating_add(LONGEST_WAIT).saturating_mul(attempts)
}

fn is_passing(status: StatusCode) -> bool {
    status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS
}

/// The wait that a `Retry-After` header asks for, in seconds or as a date. The caller must cap it.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(header::RETRY_AFTER)?.to_str().ok()?;
    let until = |date: SystemTime| date.duration_since(SystemTime::now()).unwrap_or_default();
    text.parse()
        .map(Duration::from_secs)
        .ok()
        .or_else(|| httpdate::parse_http_date(text).ok().map(until))
}
