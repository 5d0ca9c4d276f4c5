use std::time::Duration;

use anyhow::{Context, Result, ensure};
use meshling::Outcome;
use parking_lot::Mutex;

const MOST_CALLS_A_SECOND: usize = 2000;

/// Every call: how often it ran, and what its caller was told. Its room is taken at the start, so
/// that it does not look like a leak.
pub(super) struct Ledger(Mutex<Vec<Call>>);

#[derive(Debug)]
struct Call {
    is_allowed: bool,
    runs: u8,
    told: Option<Result<(), Outcome>>,
}

impl Ledger {
    pub(super) fn new(length: Duration) -> Self {
        Self(Mutex::new(Vec::with_capacity((length.as_secs() as usize + 60) * MOST_CALLS_A_SECOND)))
    }

    /// Returns the call's number.
    pub(super) fn open(&self, is_allowed: bool) -> usize {
        let mut calls = self.0.lock();
        calls.push(Call { is_allowed, runs: 0, told: None });
        calls.len() - 1
    }

    pub(super) fn ran(&self, number: usize) {
        self.0.lock()[number].runs += 1;
    }

    pub(super) fn told(&self, number: usize, told: Result<(), Outcome>) {
        self.0.lock()[number].told = Some(told);
    }

    pub(super) fn audit(&self) -> Result<String> {
        let (mut answered, mut forbidden, mut unsent, mut unknown) = (0, 0, 0, 0);
        for (number, call) in self.0.lock().iter().enumerate() {
            let (runs, tally) = match call.told {
                _ if !call.is_allowed => (0..=0, &mut forbidden),
                Some(Ok(())) => (1..=1, &mut answered),
                Some(Err(Outcome::NeverSent | Outcome::Refused)) => (0..=0, &mut unsent),
                _ => (0..=1, &mut unknown),
            };
            runs.contains(&call.runs)
                .then_some(())
                .with_context(|| format!("call {number} broke a promise: {call:?}"))?;
            *tally += 1;
        }
        ensure!(answered > 0 && forbidden > 0 && unknown > 0, "no fault met a call in flight");
        Ok(format!(
            "Calls: {answered} answered, {unsent} not sent or refused, {unknown} cut in flight, {forbidden} unauthorized"
        ))
    }
}
