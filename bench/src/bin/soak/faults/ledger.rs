use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use meshling::Outcome;
use parking_lot::Mutex;

const MOST_CALLS_A_SECOND: usize = 2000;

/// Every call: how often it ran, and what its caller was told. Its room is taken at the start, so
/// that it does not look like a leak.
pub(super) struct Ledger {
    calls: Mutex<Vec<Call>>,
    cut_bodies: AtomicUsize,
}

#[derive(Debug)]
struct Call {
    is_allowed: bool,
    runs: u8,
    told: Option<Result<(), Outcome>>,
}

impl Ledger {
    pub(super) fn new(length: Duration) -> Self {
        let room = (length.as_secs() as usize + 60) * MOST_CALLS_A_SECOND;
        Self { calls: Mutex::new(Vec::with_capacity(room)), cut_bodies: AtomicUsize::new(0) }
    }

    /// Returns the call's number.
    pub(super) fn open(&self, is_allowed: bool) -> usize {
        let mut calls = self.calls.lock();
        calls.push(Call { is_allowed, runs: 0, told: None });
        calls.len() - 1
    }

    pub(super) fn ran(&self, number: usize) {
        self.calls.lock()[number].runs += 1;
    }

    pub(super) fn told(&self, number: usize, told: Result<(), Outcome>) {
        self.calls.lock()[number].told = Some(told);
    }

    pub(super) fn note_cut_body(&self) {
        self.cut_bodies.fetch_add(1, Ordering::Relaxed);
    }

    pub(super) fn audit(&self) -> Result<String> {
        let (mut answered, mut forbidden, mut unsent, mut unknown) = (0, 0, 0, 0);
        for (number, call) in self.calls.lock().iter().enumerate() {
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
        let cut_bodies = self.cut_bodies.load(Ordering::Relaxed);
        ensure!(cut_bodies > 0 && unknown > cut_bodies, "no fault met a call and a body in flight");
        Ok(format!(
            "Calls: {answered} answered, {unsent} not sent or refused, {forbidden} unauthorized, \
             {unknown} cut in flight, {cut_bodies} of them within a body"
        ))
    }
}
