//! Mixed calls, while routers are killed and drained, keys rotate and the control plane goes away.

mod ledger;
mod switch;
mod traffic;

use std::{sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use futures::future::{join_all, try_join_all};
use meshling::{Mesh, mesh::Tuning};
use meshling_dev::DevMesh;
use rand::seq::SliceRandom;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use self::{ledger::Ledger, switch::Switch, traffic::Caller};
use crate::level::Level;

const ROUTERS: usize = 3;
const PROVIDERS: usize = 2;
const CALLERS: usize = 3;
const CREDENTIAL_LIFETIME: Duration = Duration::from_mins(2);
const OUTAGE: Duration = Duration::from_secs(6);
const BETWEEN_FAULTS: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, Debug)]
enum Fault {
    KillRouter,
    DrainRouter,
    RotateKeys,
    LoseControlPlane,
    KillAllRouters,
}

const FAULTS: [Fault; 5] = [
    Fault::KillRouter,
    Fault::RotateKeys,
    Fault::DrainRouter,
    Fault::LoseControlPlane,
    Fault::KillAllRouters,
];

pub(crate) async fn run(length: Duration) -> Result<()> {
    let dev = DevMesh::builder().routers(ROUTERS).without_provider().start().await?;
    dev.set_credential_lifetime(CREDENTIAL_LIFETIME);
    let (control_plane, ledger) = (Switch::before(dev.url()).await?, Arc::new(Ledger::new(length)));
    let tune = |tuning: &mut Tuning| tuning.upkeep_period = Duration::from_secs(3);
    let join =
        |_| Mesh::builder(control_plane.url()).token(dev.bootstrap_token()).tune(tune).join();
    let members = try_join_all((0..PROVIDERS + CALLERS).map(join)).await?;
    for provider in &members[..PROVIDERS] {
        traffic::provide(provider, &ledger).await?;
    }
    let callers =
        try_join_all(members[PROVIDERS..].iter().map(|mesh| Caller::new(mesh, &ledger))).await?;
    recovered(&callers).await?;
    try_join_all(callers.iter().map(Caller::fill_its_memory)).await?;
    let before = while_cut_off(&dev, &control_plane, async { Level::now() }).await?;
    recovered(&callers).await?;

    let stop = CancellationToken::new();
    let disturbing = async {
        let (_stop, since) = (stop.clone().drop_guard(), Instant::now());
        let (mut rounds, mut slowest) = (0, Duration::ZERO);
        while since.elapsed() < length {
            for fault in FAULTS {
                sleep(BETWEEN_FAULTS).await;
                fault.cause(&dev, &control_plane).await?;
            }
            let undone = Instant::now();
            recovered(&callers).await?;
            slowest = slowest.max(undone.elapsed());
            revoke_a_caller(&dev, &members[..PROVIDERS], &ledger).await?;
            rounds += 1;
        }
        anyhow::Ok((rounds * FAULTS.len(), slowest))
    };
    let calling = try_join_all(callers.iter().map(|caller| caller.keep_calling(&stop)));
    let ((faults, slowest), _) = tokio::try_join!(disturbing, calling)?;

    // New keys empty the providers' memory of verdicts, which is bounded but fills.
    dev.rotate().await;
    recovered(&callers).await?;
    let after = while_cut_off(&dev, &control_plane, before.regained(Level::CACHES)).await?;
    recovered(&callers).await?;
    println!("faults: {faults} faults, and at most {slowest:.1?} to recover. {}", ledger.audit()?);
    println!("faults: with every member running, before: {before}. After: {after}");
    join_all(members.iter().map(Mesh::close)).await;
    Ok(())
}

/// Connected members hold more or fewer routers and pooled connections, by chance. Cut off, they hold
/// none, so two such moments can be compared exactly.
async fn while_cut_off(
    dev: &DevMesh,
    control_plane: &Switch,
    measure: impl Future<Output = Result<Level>>,
) -> Result<Level> {
    let routers = dev.routers();
    control_plane.set(false);
    try_join_all(routers.iter().map(|&router| dev.stop_router(router))).await?;
    sleep(OUTAGE).await;
    let level = measure.await?;
    control_plane.set(true);
    try_join_all(routers.iter().map(|&router| dev.restart_router(router))).await?;
    Ok(level)
}

async fn recovered(callers: &[Caller]) -> Result<()> {
    try_join_all(callers.iter().map(Caller::recovered)).await.map(drop)
}

async fn revoke_a_caller(dev: &DevMesh, providers: &[Mesh], ledger: &Arc<Ledger>) -> Result<()> {
    let member = dev.join().await?;
    // Otherwise it would go on with its next credential.
    let held = member.with_token(member.token());
    let caller = Caller::new(&held, ledger).await?;
    caller.recovered().await?;
    dev.revoke(&held.token()).await?;
    for report in join_all(providers.iter().map(Mesh::sync)).await {
        ensure!(report.errors.is_empty(), "{report:?}");
    }
    caller.call_once_revoked().await?;
    member.close().await;
    Ok(())
}

impl Fault {
    /// Returns once it has been undone.
    async fn cause(self, dev: &DevMesh, control_plane: &Switch) -> Result<()> {
        let mut victims = dev.routers();
        victims.shuffle(&mut rand::rng());
        match self {
            Self::KillAllRouters => {}
            Self::KillRouter | Self::DrainRouter => victims.truncate(1),
            Self::LoseControlPlane => {
                control_plane.set(false);
                victims.truncate(1);
            }
            Self::RotateKeys => {
                dev.rotate().await;
                victims.clear();
            }
        }
        for &router in &victims {
            match self {
                Self::DrainRouter => dev.drain(router).await?,
                _ => dev.stop_router(router).await?,
            }
        }
        sleep(OUTAGE).await;
        control_plane.set(true);
        for &router in &victims {
            dev.restart_router(router).await?;
        }
        Ok(())
    }
}
