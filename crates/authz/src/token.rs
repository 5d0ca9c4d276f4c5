use std::{
    fmt,
    str::FromStr,
    sync::{Arc, OnceLock},
    time::{Duration, SystemTime},
};

use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use biscuit_auth::{
    Algorithm, Authorizer, Biscuit, BlockBuilder, UnverifiedBiscuit,
    builder::{self, Term},
    error,
};
use meshling_identity::{PeerId, PublicKey};
use meshling_wire::{frame::MAX_CONTROL_FRAME, time::from_unix_seconds};

use crate::{Denial, Task, TaskError, Verified, datalog, verified::Binding};

/// The most task blocks that may follow the control plane's own.
pub(crate) const MAX_TASKS: usize = 8;
const TASK_FACT: &str = "tar_block";

/// A Biscuit credential as it travels: bytes that nobody has checked yet. Its `Debug` hides them.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Token(Arc<[u8]>);

impl Token {
    /// Reads padded standard base64, the form of headers and JSON.
    pub fn from_base64(text: impl AsRef<[u8]>) -> Result<Self, Denial> {
        let bytes = STANDARD.decode(text);
        bytes
            .map(Self::from)
            .map_err(|_| Denial::Malformed("it is not padded standard base64".into()))
    }

    /// Padded standard base64.
    pub fn to_base64(&self) -> String {
        STANDARD.encode(&self.0)
    }

    /// Unpadded base64url, the form of a task token in a file or an `Authorization` header.
    /// [`parse`](str::parse) reads it.
    pub fn to_bearer(&self) -> String {
        URL_SAFE_NO_PAD.encode(&self.0)
    }

    /// The raw bytes.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// Checks that a key of `keys` signed this token, for `peer`, and that it is in force.
    pub fn verify(
        &self,
        peer: PeerId,
        keys: &[PublicKey],
        now: SystemTime,
    ) -> Result<Verified, Denial> {
        Verified::new(self.open(keys)?, peer, Binding::Holder, now, datalog::TIME_BUDGET)
    }

    /// A token that allows only what both this one and `task` allow, until the first of them
    /// ends. It needs no network.
    pub fn attenuate(
        &self,
        task: &Task,
        keys: &[PublicKey],
        now: SystemTime,
    ) -> Result<Self, TaskError> {
        let opened = self.open(keys)?;
        if opened.tasks.len() >= MAX_TASKS {
            return Err(TaskError::TooManyTasks);
        }
        let task =
            task.started(now, opened.expiry(&mut opened.world(now, datalog::TIME_BUDGET)?)?)?;
        let fact = builder::fact(TASK_FACT, &[builder::string(&task.to_payload()?)]);
        Self::derived(BlockBuilder::new().fact(fact).and_then(|block| opened.biscuit.append(block)))
    }

    /// A token with the same rights, which its holder cannot narrow any further.
    pub fn seal(&self, keys: &[PublicKey]) -> Result<Self, TaskError> {
        Self::derived(self.open(keys)?.biscuit.seal())
    }

    /// Checks everything that needs no Datalog: size, signatures and the form of task blocks.
    pub(crate) fn open(&self, keys: &[PublicKey]) -> Result<Opened, Denial> {
        if self.0.len() > MAX_CONTROL_FRAME {
            return Err(Denial::Malformed(format!(
                "it is over the limit of {MAX_CONTROL_FRAME} bytes"
            )));
        }
        let unverified = UnverifiedBiscuit::from(&self.0).map_err(|error| match error {
            error::Token::Format(cause) => Denial::Malformed(cause.to_string()),
            other => Denial::Malformed(other.to_string()),
        })?;
        // Before the signatures, of which a hostile token could carry hundreds.
        let appended = unverified.block_count() - 1;
        if appended > MAX_TASKS {
            return Err(Denial::TooManyTasks(appended));
        }
        let biscuit = keys
            .iter()
            .filter_map(|key| {
                biscuit_auth::PublicKey::from_bytes(&key.to_raw(), Algorithm::Ed25519).ok()
            })
            .find_map(|key| unverified.clone().verify(key).ok())
            .ok_or(Denial::Untrusted)?;
        let tasks = (1..=appended)
            .map(|block| {
                task_in(&biscuit, block).map_err(|reason| Denial::InvalidTask { block, reason })
            })
            .collect::<Result<_, _>>()?;
        Ok(Opened { biscuit, tasks, reads_time: OnceLock::new() })
    }

    fn derived(biscuit: Result<Biscuit, error::Token>) -> Result<Self, TaskError> {
        biscuit.and_then(|biscuit| biscuit.to_vec()).map(Self::from).map_err(|error| match error {
            error::Token::AlreadySealed | error::Token::AppendOnSealed => TaskError::Sealed,
            other => Denial::Malformed(other.to_string()).into(),
        })
    }
}

/// Reads either alphabet of base64, as a file or a header has it.
impl FromStr for Token {
    type Err = Denial;

    fn from_str(text: &str) -> Result<Self, Denial> {
        let text = text.trim_start_matches('\u{feff}').trim().trim_end_matches('=');
        let bytes = URL_SAFE_NO_PAD.decode(text.replace('+', "-").replace('/', "_"));
        let bytes = bytes.ok().filter(|bytes| !bytes.is_empty());
        bytes
            .map(Self::from)
            .ok_or_else(|| Denial::Malformed("it is not one line of base64".into()))
    }
}

impl From<Vec<u8>> for Token {
    fn from(bytes: Vec<u8>) -> Self {
        Self(bytes.into())
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Token({} bytes)", self.0.len())
    }
}

/// A token with a trusted signature, whose facts have not been looked at.
#[derive(Clone)]
pub(crate) struct Opened {
    pub(crate) biscuit: Biscuit,
    pub(crate) tasks: Vec<Task>,
    reads_time: OnceLock<bool>,
}

impl Opened {
    /// The token's facts, under the one check that it is in force.
    pub(crate) fn world(&self, now: SystemTime, budget: Duration) -> Result<Authorizer, Denial> {
        Ok(datalog::load(datalog::IN_FORCE.clone(), [datalog::time(now)], &self.biscuit, budget)?)
    }

    /// Whether a rule or a check of its own may depend on the time. Task blocks have neither.
    pub(crate) fn reads_time(&self) -> bool {
        *self.reads_time.get_or_init(|| {
            self.biscuit.print_block_source(0).map_or(true, |source| source.contains("time("))
        })
    }

    /// Datalog's own check drops fractions of a second, and passes if any expiry is ahead.
    pub(crate) fn expiry(&self, world: &mut Authorizer) -> Result<SystemTime, Denial> {
        let dates = datalog::rows(world, "expiration")?.into_iter().filter_map(|row| match row {
            [Term::Date(seconds)] => Some(from_unix_seconds(seconds)),
            _ => None,
        });
        let own = dates.min().ok_or(Denial::NoExpiry)?;
        Ok(self.tasks.iter().filter_map(Task::expiry).fold(own, SystemTime::min))
    }
}

fn task_in(biscuit: &Biscuit, block: usize) -> Result<Task, String> {
    let source = biscuit.print_block_source(block).map_err(|error| error.to_string())?;
    let payload = source
        .trim()
        .strip_prefix(TASK_FACT)
        .and_then(|rest| rest.strip_prefix("(\"")?.strip_suffix("\");"))
        .ok_or("it holds something other than one tar_block fact")?;
    Task::from_payload(payload).map_err(|error| error.to_string())
}
