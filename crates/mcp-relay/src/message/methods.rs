//! The names that MCP gives its requests and notifications.

use rmcp::model::ErrorCode;

pub(crate) const ACKNOWLEDGED: &str = "notifications/subscriptions/acknowledged";
pub(crate) const CALL: &str = "tools/call";
pub(crate) const CANCELLED: &str = "notifications/cancelled";
pub(crate) const COMPLETE: &str = "completion/complete";
pub(crate) const DISCOVER: &str = "server/discover";
pub(crate) const ELICIT: &str = "elicitation/create";
pub(crate) const GET_PROMPT: &str = "prompts/get";
pub(crate) const INITIALIZE: &str = "initialize";
pub(crate) const INITIALIZED: &str = "notifications/initialized";
pub(crate) const LIST_ROOTS: &str = "roots/list";
pub(crate) const LIST_TOOLS: &str = "tools/list";
pub(crate) const LISTEN: &str = "subscriptions/listen";
pub(crate) const LOG: &str = "notifications/message";
pub(crate) const PING: &str = "ping";
pub(crate) const PROGRESS: &str = "notifications/progress";
pub(crate) const READ: &str = "resources/read";
pub(crate) const RESOURCE_UPDATED: &str = "notifications/resources/updated";
pub(crate) const ROOTS_CHANGED: &str = "notifications/roots/list_changed";
pub(crate) const SAMPLE: &str = "sampling/createMessage";
pub(crate) const SET_LEVEL: &str = "logging/setLevel";
pub(crate) const SUBSCRIBE: &str = "resources/subscribe";
pub(crate) const TASK_RESULT: &str = "tasks/result";
pub(crate) const VISIT_FINISHED: &str = "notifications/elicitation/complete";
pub(crate) const UNSUBSCRIBE: &str = "resources/unsubscribe";

/// The member of a modern subscription's filter that names resources.
pub(crate) const RESOURCE_FILTER: &str = "resourceSubscriptions";
/// An older server's error for a request that needs a visit to a web page first.
pub(crate) const URL_NEEDED: ErrorCode = ErrorCode(-32042);

/// Whether a server may ask questions in the course of this request.
pub(crate) fn takes_input(method: &str) -> bool {
    matches!(method, CALL | GET_PROMPT | READ)
}
