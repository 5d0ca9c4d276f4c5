//! aws-lc does not build for WebAssembly, so no key can be read or made there.

use serde_json::Value;

use crate::Error;

pub(crate) enum KeyPair {}

impl KeyPair {
    pub(crate) fn generate_p256() -> Option<Vec<u8>> {
        None
    }

    pub(crate) fn read_p256(_: &[u8]) -> Option<(Self, Vec<u8>)> {
        None
    }

    pub(crate) fn read(_: &[u8]) -> Option<(Self, &'static str)> {
        None
    }

    pub(crate) fn is_rsa(&self) -> bool {
        match *self {}
    }

    pub(crate) fn thumbprints(&self, _: &[u8]) -> [(&'static str, Vec<u8>); 2] {
        match *self {}
    }

    pub(crate) fn sign(&self, _: &Value, _: &Value) -> Result<String, Error> {
        match *self {}
    }
}
