//! What is thrown: a `TypeError`, or an error with JSON text that `errors.ts` makes a `MeshError` of.

use std::any::Any;

use meshling::{
    CallError, Outcome, a2a, mcp,
    mesh::{self, EnrollError},
};
use serde_json::{Value, json};
use wasm_bindgen::JsValue;

pub(crate) type Result<T> = std::result::Result<T, JsValue>;

pub(crate) fn failed(error: impl CallError) -> JsValue {
    thrown(error.outcome(), error.to_string(), details(&error))
}

/// For a response whose body has broken off.
pub(crate) fn cut(error: impl ToString) -> JsValue {
    thrown(Outcome::MayHaveRun, error.to_string(), json!({}))
}

/// For an argument that makes no sense.
pub(crate) fn invalid(error: impl ToString) -> JsValue {
    js_sys::TypeError::new(&error.to_string()).into()
}

fn thrown(outcome: Outcome, message: String, details: Value) -> JsValue {
    let outcome = match outcome {
        Outcome::NeverSent => "never_sent",
        Outcome::Refused => "refused",
        _ => "may_have_run",
    };
    let mut described = json!({"outcome": outcome, "message": message});
    for (name, value) in details.as_object().into_iter().flatten() {
        described[name] = value.clone();
    }
    let error = js_sys::Error::new(&described.to_string());
    error.set_name("CoreFailure");
    error.into()
}

/// What a program can act on, beside the outcome.
fn details(error: &dyn Any) -> Value {
    match (error.downcast_ref(), error.downcast_ref(), error.downcast_ref()) {
        (Some(mcp::Error::Rpc { code, data, .. }), ..) => json!({"code": code, "data": data}),
        (_, Some(a2a::Error::Rpc { code, data, .. }), _) => json!({"code": code, "data": data}),
        (_, Some(a2a::Error::Status { status, .. }), _) => json!({"status": status}),
        (_, Some(a2a::Error::Unfinished { task_id, cause, .. }), _) => {
            let mut details = details(&**cause);
            details["taskId"] = json!(task_id);
            details
        }
        (Some(mcp::Error::Carrier(cause)), ..) | (_, Some(a2a::Error::Carrier(cause)), _) => {
            cause.downcast_ref::<mesh::Error>().map_or_else(|| json!({}), |cause| details(cause))
        }
        (_, Some(a2a::Error::Card(cause)), _) => details(&**cause),
        (.., Some(mesh::Error::Mcp(cause))) => details(cause),
        (.., Some(mesh::Error::Enroll(cause))) => details_of_joining(cause),
        (.., Some(mesh::Error::Banned(_))) => json!({"code": "banned"}),
        (.., Some(mesh::Error::Closed)) => json!({"code": "closed"}),
        _ => json!({}),
    }
}

fn details_of_joining(error: &EnrollError) -> Value {
    match error {
        EnrollError::StateInUse(_) => json!({"code": "state_in_use"}),
        // The core's advice names variables and a command.
        EnrollError::TokenNeeded { why } => {
            json!({"code": "token_needed", "message": format!("{why}, so give a token or a jwt to enroll with")})
        }
        EnrollError::CredentialRetired(_) => json!({"code": "token_needed"}),
        EnrollError::Refused { status, .. } => json!({"status": status}),
        _ => json!({}),
    }
}
