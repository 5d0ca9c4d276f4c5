//! An agent's cards, as each reader is given them.

use std::time::SystemTime;

use http::{HeaderMap, HeaderValue, Response, header};
use meshling_runtime::time::now;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{fault::Fault, settings::Settings};
use crate::{
    AgentCard, Body, Dialect, Extension,
    card::{HTTP_JSON, JSON_RPC},
    dialect::VERSION_HEADER,
    error::code,
    rewrite,
    signature::Signer,
};

const CACHE_CONTROL: HeaderValue = HeaderValue::from_static("max-age=300");

pub(super) struct Cards {
    pub(super) public: AgentCard,
    pub(super) extended: Option<AgentCard>,
    pub(super) extensions: Vec<Extension>,
    pub(super) public_url: Option<String>,
    pub(super) signer: Option<Signer>,
    pub(super) speaks_v0_3: bool,
    pub(super) checks_media_types: bool,
    made_at: SystemTime,
    /// The last few cards with their signatures, which would otherwise differ each time.
    signed: Mutex<Vec<(AgentCard, Vec<Value>)>>,
}

impl Cards {
    pub(super) fn new(public: AgentCard) -> Self {
        Self {
            extensions: public.extensions(),
            public,
            extended: None,
            public_url: None,
            signer: None,
            speaks_v0_3: true,
            checks_media_types: false,
            made_at: now(),
            signed: Mutex::default(),
        }
    }

    /// A reader that does not say that it speaks 1.0 may be of 0.3, and gets both forms in one.
    pub(super) fn respond(&self, asked: &HeaderMap, settings: &Settings) -> Response<Body> {
        let is_new =
            asked.get(VERSION_HEADER).is_some_and(|version| version.as_bytes().starts_with(b"1."));
        let dialect = if is_new { Dialect::V1 } else { Dialect::V0_3 };
        let mut headers = HeaderMap::new();
        headers.insert(header::CACHE_CONTROL, CACHE_CONTROL);
        headers.insert(header::VARY, HeaderValue::from_static(VERSION_HEADER));
        let made_at = httpdate::fmt_http_date(self.made_at).try_into();
        headers.extend(made_at.map(|date| (header::LAST_MODIFIED, date)));
        rewrite::respond(&self.complete(&self.public, asked, dialect, settings), &headers, asked)
    }

    pub(super) fn extended(
        &self,
        asked: &HeaderMap,
        dialect: Dialect,
        settings: &Settings,
    ) -> Result<AgentCard, Fault> {
        let missing = "this agent has no extended card";
        match &self.extended {
            Some(card) => Ok(self.complete(card, asked, dialect, settings)),
            None if self.public.capability("extendedAgentCard") == true => {
                Err(Fault::new(code::NO_EXTENDED_CARD, missing))
            }
            None => Err(Fault::unsupported(missing)),
        }
    }

    pub(super) fn accepts(&self, media_type: &str) -> bool {
        let essence = media_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
        let covers = |listed: &str| match listed.strip_suffix('*') {
            Some(family) => family == "*/" || essence.starts_with(family),
            None => listed.eq_ignore_ascii_case(&essence),
        };
        let of_skills =
            self.public.list("skills").filter_map(|skill| skill["inputModes"].as_array());
        let listed = self.public.list("defaultInputModes").chain(of_skills.flatten());
        !self.checks_media_types
            || essence.is_empty()
            || listed.filter_map(Value::as_str).any(covers)
    }

    /// Adds what only the agent knows: where it is, and what it can do.
    fn complete(
        &self,
        card: &AgentCard,
        asked: &HeaderMap,
        reader: Dialect,
        settings: &Settings,
    ) -> AgentCard {
        let host = asked.get(header::HOST).and_then(|host| host.to_str().ok());
        let url = self
            .public_url
            .clone()
            .unwrap_or_else(|| format!("http://{}/", host.unwrap_or("localhost")));
        let interface = |binding: &str, dialect: Dialect| json!({"url": url, "protocolBinding": binding, "protocolVersion": dialect.as_str()});
        let mut interfaces = vec![interface(JSON_RPC, Dialect::V1)];
        interfaces.extend(self.speaks_v0_3.then(|| interface(JSON_RPC, Dialect::V0_3)));
        interfaces.push(interface(HTTP_JSON, Dialect::V1));

        let mut card = card.clone().with("supportedInterfaces", interfaces);
        if settings.push.is_some() {
            card = card.with_capability("pushNotifications", true);
        }
        if self.extended.is_some() {
            card = card.with_capability("extendedAgentCard", true);
        }
        if let Some(signatures) = self.signatures(&card) {
            card = card.with("signatures", signatures);
        }
        if reader == Dialect::V0_3 && self.speaks_v0_3 {
            card = card
                .with("url", url)
                .with("preferredTransport", JSON_RPC)
                .with("protocolVersion", "0.3.0");
            if self.extended.is_some() {
                card = card.with("supportsAuthenticatedExtendedCard", true);
            }
        }
        card
    }

    /// An agent with a key has a public URL, so no request can have a card of its own signed.
    fn signatures(&self, card: &AgentCard) -> Option<Vec<Value>> {
        let sign = self.signer.as_ref()?;
        let mut signed = self.signed.lock();
        if let Some((_, signatures)) = signed.iter().find(|(known, _)| known == card) {
            return Some(signatures.clone());
        }
        let signatures = sign(card)
            .inspect_err(|error| tracing::error!(%error, "could not sign the card"))
            .ok()?;
        signed.push((card.clone(), signatures.clone()));
        Some(signatures)
    }
}

impl Clone for Cards {
    fn clone(&self) -> Self {
        Self {
            extended: self.extended.clone(),
            public_url: self.public_url.clone(),
            signer: self.signer.clone(),
            speaks_v0_3: self.speaks_v0_3,
            checks_media_types: self.checks_media_types,
            ..Self::new(self.public.clone())
        }
    }
}
