use std::{collections::BTreeMap, time::SystemTime};

use crate::{
    Delivery,
    signature::{DeliveryId, seconds},
};

const MAX_REMEMBERED: usize = 10_000;

/// The deliveries that have been acted on, each until it is too old to be accepted anyway. Past
/// 10,000, the oldest is forgotten.
#[derive(Debug, Default)]
pub struct Replays(BTreeMap<DeliveryId, Seen>);

/// Whether a delivery has come before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Seen {
    /// It is new.
    Never,
    /// This is its first repeat. It may be a second real event, since two in one second with
    /// equal bodies are signed alike.
    Once,
    /// It has been repeated before.
    Often,
}

impl Replays {
    /// Notes that a delivery has been acted on.
    pub fn remember(&mut self, delivery: &Delivery, now: SystemTime) {
        self.0.entry(delivery.id).or_insert(Seen::Once);
        while let Some((&(last_second, _), _)) = self.0.first_key_value()
            && (last_second < seconds(now) || self.0.len() > MAX_REMEMBERED)
        {
            self.0.pop_first();
        }
    }

    /// Notes that a delivery has arrived, and says how often it has been seen since it was acted on.
    pub fn arrived(&mut self, delivery: &Delivery) -> Seen {
        self.0
            .get_mut(&delivery.id)
            .map_or(Seen::Never, |seen| std::mem::replace(seen, Seen::Often))
    }
}
