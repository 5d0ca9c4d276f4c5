//! The authorizer's tests of its vectors, for a page to run. Each throws if its verdict differs.
#![cfg(target_family = "wasm")]
#![allow(clippy::unwrap_used)]

#[path = "../../../../crates/authz/tests/authz/verdicts.rs"]
mod verdicts;

use wasm_bindgen::prelude::*;

/// Checks one entry of `biscuit_vectors.json`.
#[wasm_bindgen(js_name = checkCredential)]
pub fn check_credential(vector: &str) {
    verdicts::check_credential(&serde_json::from_str(vector).unwrap());
}

/// Checks one entry of `authorization.json`.
#[wasm_bindgen(js_name = checkRequest)]
pub fn check_request(case: &str) {
    verdicts::check_request(&serde_json::from_str(case).unwrap());
}
