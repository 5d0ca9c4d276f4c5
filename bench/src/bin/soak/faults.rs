//! Mixed calls, while routers are killed and drained, keys rotate and the control plane goes away.

mod ledger;
mod switch;
mod traffic;

use std::{sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use futures::future::{join_all, try_join_all};
use meshling::{Mesh, mesh::Tuning};
use meshling_dev::DevMesh;
use rand::seq::IndexedRandom;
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
const RECOVERY: Duration = Duration::from_secs(90);

#[derive(Clone, Copy, Debug)]
enum Fault {
    KillRouter,
    DrainRouter,
    RotateKeys,
    LoseControlPlane,
    KillAllRouters,
}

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
    all_succeed(&callers).await?;
    let quiet = Level::now()?;

    let stop = CancellationToken::new();
    let disturbing = async {
        let _stop = stop.clone().drop_guard();
        disturb(&dev, &control_plane, length).await
    };
    let (faults, _) = tokio::try_join!(
        disturbing,
        try_join_all(callers.iter().map(|caller| caller.keep_calling(&stop)))
    )?;

    // New keys empty the providers' memory of verdicts, which is bounded but fills.
    dev.rotate().await;
    let since = Instant::now();
    while let Err(error) = all_succeed(&callers).await {
        ensure!(since.elapsed() < RECOVERY, "the mesh did not recover: {error:#}");
        sleep(Duration::from_millis(200)).await;
    }
    let settled = quiet.regained(Level::DRIFT).await?;
    println!(
        "faults: {faults} in {length:?}. {}. Running, before: {quiet}. After: {settled}",
        ledger.audit()?
    );
    join_all(members.iter().map(Mesh::close)).await;
    Ok(())
}

async fn all_succeed(callers: &[Caller]) -> Result<()> {
    try_join_all(callers.iter().map(Caller::succeeds_at_everything)).await.map(drop)
}

/// Returns the number of faults.
async fn disturb(dev: &DevMesh, control_plane: &Switch, length: Duration) -> Result<usize> {
    use Fault::*;
    let (since, routers) = (Instant::now(), dev.routers());
    let faults =
        [KillRouter, RotateKeys, DrainRouter, LoseControlPlane, KillAllRouters].into_iter().cycle();
    let mut count = 0;
    for fault in faults.take_while(|_| since.elapsed() < length) {
        let one: Vec<_> = routers.choose(&mut rand::rng()).copied().into_iter().collect();
        let victims = match fault {
            KillRouter | DrainRouter | LoseControlPlane => one,
            KillAllRouters => routers.clone(),
            RotateKeys => Vec::new(),
        };
        match fault {
            RotateKeys => dev.rotate().await,
            LoseControlPlane => control_plane.set(false),
            _ => {}
        }
        for &router in &victims {
            if matches!(fault, DrainRouter) {
                dev.drain(router).await?
            } else {
                dev.stop_router(router).await?
            }
        }
        sleep(OUTAGE).await;
        control_plane.set(true);
        for &router in &victims {
            dev.restart_router(router).await?;
        }
        sleep(BETWEEN_FAULTS).await;
        count += 1;
    }
    Ok(count)
}
