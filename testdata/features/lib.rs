//! This crate has no code. Cargo turns on the features of dev-dependencies only for tests, so the
//! command and the tests would each compile tokio, and all that stands on it. As ordinary
//! dependencies of this member, they count for any build of the whole workspace.
//!
//! A build of one package, as by `cargo install`, is not affected.
