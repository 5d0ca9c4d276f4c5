//! When each handler was at work, as the replicas themselves report it.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, ensure};
use parking_lot::Mutex;

/// Each turn of each task, with its runs by their IDs.
#[derive(Default)]
pub(super) struct Runs(Mutex<HashMap<String, HashMap<String, Run>>>);

struct Run {
    replica: String,
    is_resumed: bool,
    first: u64,
    last: u64,
}

#[derive(Debug)]
pub(super) struct Seen {
    pub(super) runs: usize,
    /// Runs of a turn that had been begun by another.
    pub(super) repeated: usize,
    /// Those of them that the resume handler made.
    pub(super) resumed: usize,
    pub(super) replicas: usize,
}

impl Runs {
    pub(super) fn note(&self, line: &str) {
        // A replica that is killed may leave half a line.
        let [turn, run, replica, is_resumed, time] = line.split(' ').collect::<Vec<_>>()[..] else {
            return;
        };
        let Ok(time) = time.parse() else { return };
        let new = Run {
            replica: replica.into(),
            is_resumed: is_resumed == "true",
            first: time,
            last: time,
        };
        self.0.lock().entry(turn.into()).or_default().entry(run.into()).or_insert(new).last = time;
    }

    /// Fails if two runs of one turn were at work at once. It starts the record afresh.
    pub(super) fn audit(&self) -> Result<Seen> {
        let turns = std::mem::take(&mut *self.0.lock());
        let replicas: HashSet<_> = turns.values().flatten().map(|(_, run)| &run.replica).collect();
        let mut seen = Seen { runs: 0, repeated: 0, resumed: 0, replicas: replicas.len() };
        for (turn, runs) in &turns {
            let mut runs: Vec<_> = runs.values().collect();
            runs.sort_by_key(|run| run.first);
            ensure!(
                runs.is_sorted_by(|one, next| one.last < next.first),
                "{turn} ran on two replicas at once"
            );
            seen.runs += runs.len();
            seen.repeated += runs.len() - 1;
            seen.resumed += runs[1..].iter().filter(|run| run.is_resumed).count();
        }
        Ok(seen)
    }
}
