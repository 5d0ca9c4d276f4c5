use serde::{Deserialize, Serialize};

use crate::{
    Json,
    message::{LOG, Message},
};

/// How severe a [`LogMessage`] is, from the least up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs, reason = "they are the levels of syslog")]
pub enum LogLevel {
    Debug,
    Info,
    Notice,
    Warning,
    Error,
    Critical,
    Alert,
    Emergency,
}

/// What a server logs to its client.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct LogMessage {
    /// How severe it is.
    pub level: LogLevel,
    /// Which part of the server it is from.
    pub logger: Option<String>,
    /// A text, or any other JSON.
    pub data: Json,
}

impl LogMessage {
    /// `None` for any other notification.
    pub(crate) fn read(notification: &Message) -> Option<Self> {
        let params = notification.params().filter(|_| notification.method() == Some(LOG))?;
        let data = params.get("data")?.clone();
        Some(Self { level: params.read("level")?, logger: params.read("logger"), data })
    }
}
