//! The options of `Mesh.join`.

use js_sys::Function;
use meshling::{
    Peer,
    mesh::{Builder, EnrollLink, Enrollment, Labels},
};
use serde::Deserialize;

use crate::{
    callback::Callback,
    error::{Result, invalid},
    values::{from_json, parsed},
};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Options {
    url: String,
    token: Option<String>,
    jwt: Option<String>,
    state: Option<String>,
    role: Option<String>,
    labels: Labels,
    allow_insecure: bool,
    pin_keys: bool,
    calls_only: bool,
    egress_floor: Labels,
    router_count: Option<usize>,
    router_selector: Labels,
    router_preference: Labels,
    routers: Vec<String>,
    message_limit: Option<usize>,
}

pub(super) fn builder(
    json: &str,
    fetch_jwt: Option<Function>,
    on_pending: Option<Function>,
) -> Result<Builder> {
    let options: Options = from_json(json)?;
    let routers = options.routers.iter().map(|router| parsed::<Peer>(router));
    let mut builder = Builder::from(options.enrollment(fetch_jwt.map(Callback::from))?)
        .pin_routers(routers.collect::<Result<Vec<_>>>()?)
        .labels(options.labels)
        .egress_floor(options.egress_floor)
        .router_selector(options.router_selector)
        .router_preference(options.router_preference)
        .tune(|tuning| {
            tuning.message_limit = options.message_limit.unwrap_or(tuning.message_limit)
        });
    if options.calls_only {
        builder = builder.calls_only();
    }
    if let Some(count) = options.router_count {
        builder = builder.router_count(count);
    }
    if let Some(observer) = on_pending.map(Callback::from) {
        builder = builder.on_pending(move |peer| observer.tell(peer.to_string()));
    }
    Ok(builder)
}

impl Options {
    fn enrollment(&self, fetch_jwt: Option<Callback>) -> Result<Enrollment> {
        let is_link = self.url.trim().starts_with("mesh:");
        let mut enrollment = match (is_link, &self.token, &self.jwt, fetch_jwt) {
            (true, None, None, None) => parsed::<EnrollLink>(&self.url)?.into(),
            (false, None, None, None) => Enrollment::new(&self.url),
            (false, Some(token), None, None) => Enrollment::new(&self.url).token(token),
            (false, None, Some(jwt), None) => Enrollment::new(&self.url).jwt(jwt),
            (false, None, None, Some(fetch)) => {
                Enrollment::new(&self.url).jwt_with(move || fetch.ask_for_text(&[]))
            }
            _ => return Err(invalid("give only one of a token, a jwt and an enrollment link")),
        };
        match self.state.as_deref() {
            Some("") => return Err(invalid("state must not be empty")),
            Some(state) => enrollment = enrollment.state_dir(state),
            None => {}
        }
        if let Some(role) = &self.role {
            enrollment = enrollment.role(role);
        }
        Ok(enrollment.allow_insecure(self.allow_insecure).pin_keys(self.pin_keys))
    }
}
