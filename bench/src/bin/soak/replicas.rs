//! Three replicas of an agent on PostgreSQL, each a process on the mesh. They are first redeployed
//! in turn under load, and then killed, frozen and cut off from their database.

mod callers;
pub(crate) mod replica;
mod runs;

use std::{sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use meshling_bench::postgres::Postgres;
use meshling_dev::DevMesh;
use tokio::{task::block_in_place, time::sleep};

use self::{callers::Callers, replica::Replica, runs::Runs};

const REPLICAS: usize = 3;
const TASKS: usize = 1000;
const DEPLOYS_LAST: Duration = Duration::from_secs(60);
const FAULTS_LAST: Duration = Duration::from_secs(110);
/// Longer than a lease.
const OUTAGE: Duration = Duration::from_secs(20);
const PAUSE: Duration = Duration::from_secs(8);

pub(crate) async fn run() -> Result<()> {
    let dev = DevMesh::builder().without_provider().start().await?;
    let (database, runs) = (block_in_place(Postgres::new)?, Arc::new(Runs::default()));
    let url = database.url();
    let start = || Replica::start(&dev, &url, runs.clone());
    let mut replicas = try_join_all((0..REPLICAS).map(|_| start())).await?;
    let mesh = dev.join().await?;

    let deploying = async {
        for replica in &mut replicas {
            sleep(PAUSE).await;
            std::mem::replace(replica, start().await?).close().await?;
        }
        anyhow::Ok(())
    };
    let (tally, ()) =
        tokio::try_join!(Callers::new(&mesh, "deploys").call(TASKS, DEPLOYS_LAST), deploying)?;
    let seen = runs.audit()?;
    ensure!(
        tally.completed == TASKS && tally.sent_again == 0,
        "a task was lost or refused: {tally:?}"
    );
    ensure!(
        seen.runs == tally.turns && seen.repeated == 0,
        "a task ran twice: {seen:?}, {tally:?}"
    );
    ensure!(seen.replicas == 2 * REPLICAS, "not every replica had work: {seen:?}");
    println!("replicas: redeployed in turn: {tally:?}, {seen:?}");

    let disturbing = async {
        sleep(PAUSE).await;
        replicas[0].signal("KILL")?;
        replicas[0] = start().await?;
        for outage in [Duration::from_secs(1), OUTAGE] {
            sleep(PAUSE).await;
            block_in_place(|| database.crash())?;
            sleep(outage).await;
            block_in_place(|| database.start())?;
        }
        sleep(PAUSE).await;
        replicas[1].signal("STOP")?;
        sleep(OUTAGE).await;
        replicas[1].signal("CONT")?;
        sleep(PAUSE).await;
        replicas[2].signal("KILL")?;
        block_in_place(|| database.crash().and_then(|()| database.start()))?;
        replicas[2] = start().await?;
        anyhow::Ok(())
    };
    let (tally, ()) =
        tokio::try_join!(Callers::new(&mesh, "faults").call(TASKS, FAULTS_LAST), disturbing)?;
    let seen = runs.audit()?;
    ensure!(
        seen.resumed > 0 && seen.repeated == seen.resumed,
        "a task ran twice, or none was resumed: {seen:?}"
    );
    ensure!(tally.completed > TASKS * 9 / 10, "too few tasks were taken on: {tally:?}");
    println!("replicas: killed, frozen and cut off: {tally:?}, {seen:?}");

    try_join_all(replicas.into_iter().map(Replica::close)).await?;
    mesh.close().await;
    Ok(())
}
