//! Finding an agent's card, and the address in it.

use http::{Method, StatusCode};
use meshling_carrier::urls::is_loopback;
use url::{Host, Url};

use super::{
    Client,
    endpoint::http_url,
    response::{check_not_redirected, status_error},
};
use crate::{AgentCard, CARD_PATH, Dialect, Error, MAX_CARD, card::OLD_CARD_PATH};

impl Client {
    /// `url` is the agent's own or its card's. If there is no card, the error is the first place's.
    pub(super) async fn fetch_card(&self, url: &Url) -> Result<AgentCard, Error> {
        let mut places = places(url).into_iter();
        let error = match self.card_at(url, places.next().as_ref().unwrap_or(url)).await {
            Err(error) if is_absent(&error) => error,
            found => return found,
        };
        for place in places {
            match self.card_at(url, &place).await {
                Ok(card) if !card.interfaces().is_empty() => return Ok(card),
                Err(refusal @ Error::Status { status: 401 | 403, .. }) => return Err(refusal),
                _ => {}
            }
        }
        Err(error)
    }

    async fn card_at(&self, agent: &Url, place: &Url) -> Result<AgentCard, Error> {
        let request = self.request(agent, Method::GET, place, Dialect::V1, None)?;
        let response = self.carrier.send(request).await?;
        check_not_redirected(&response)?;
        let status = response.status();
        let body = response.into_body().bytes(MAX_CARD).await?;
        if status.is_success() {
            AgentCard::from_json(&body)
        } else {
            Err(status_error(status, &body))
        }
    }
}

/// Where the card may be, in the order to try.
fn places(url: &Url) -> Vec<Url> {
    let below = |root: &str, path| {
        let mut place = url.clone();
        place.set_path(&format!("{root}{path}"));
        place
    };
    let path = url.path();
    match path.strip_suffix(CARD_PATH) {
        Some(root) => vec![url.clone(), below(root, OLD_CARD_PATH)],
        None if path.ends_with(".json") => vec![url.clone()],
        // Azure and Vertex give a card a URL like any other.
        None => {
            let root = path.trim_end_matches('/');
            vec![below(root, CARD_PATH), below(root, OLD_CARD_PATH), url.clone()]
        }
    }
}

fn is_absent(error: &Error) -> bool {
    let absent = [StatusCode::BAD_REQUEST, StatusCode::NOT_FOUND, StatusCode::METHOD_NOT_ALLOWED];
    match error {
        Error::Status { status, .. } => absent.iter().any(|absent| absent == status),
        // Some servers answer every path with their home page.
        Error::BadAnswer(_) => true,
        _ => false,
    }
}

/// The URL of an interface that the card at `agent` gives as `reference`.
pub(super) fn interface_url(agent: &Url, reference: &str) -> Result<Url, Error> {
    let mut base = agent.clone();
    let path = agent.path();
    let root = [CARD_PATH, OLD_CARD_PATH].iter().find_map(|card| path.strip_suffix(card));
    base.set_path(&format!("{}/", root.unwrap_or(path).trim_end_matches('/')));
    let url = base.join(reference).map_err(|_| Error::invalid_url(reference))?;

    // Many cards name the address that their server binds, which means nothing from outside.
    let is_wildcard = match url.host() {
        Some(Host::Ipv4(address)) => address.is_unspecified(),
        Some(Host::Ipv6(address)) => address.is_unspecified(),
        _ => false,
    };
    if is_wildcard || (is_loopback(&url) && !is_loopback(agent)) {
        base.set_path(url.path());
        base.set_query(url.query());
        return Ok(base);
    }
    http_url(url.as_str())
}
