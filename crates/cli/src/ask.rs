//! `meshling ask`.

use std::{
    process::ExitCode,
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::{Result, bail};
use meshling::{
    Outcome, Peer,
    a2a::{Client, Message, Reply, TaskState},
    json,
};
use tokio::time::timeout;

use crate::{
    output::{Output, call_failure, printable, with_patience},
    shutdown,
    sources::{NOTHING_SET_UP, Options, Sources},
    token,
    workspace::Workspace,
};

const CANCEL_PATIENCE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A name in the workspace, on Swarmd or on the mesh; a2a://NAME; a peer ID; or a card's URL
    agent: String,
    /// What to say
    text: String,
    /// Answer the question of this task
    #[arg(long, value_name = "ID")]
    task: Option<String>,
    /// Go on with this conversation
    #[arg(long, value_name = "ID")]
    context: Option<String>,
    /// How long to wait for the task's end [default: 10m]
    #[arg(long, value_name = "DURATION", value_parser = token::lifetime)]
    timeout: Option<Duration>,
    #[command(flatten)]
    sources: Options,
}

pub(crate) async fn run(args: Args, workspace: &Workspace, output: Output) -> Result<ExitCode> {
    let (sources, mut message) = (args.sources.open(workspace).await, Message::from(args.text));
    (message.task_id, message.context_id) = (args.task, args.context);
    let reply = async {
        let agent = with_patience("the agent's address", find(&sources, args.agent.trim())).await?;
        let limited =
            args.timeout.map(|limit| agent.clone().with_timeout(limit).with_wait_limit(limit));
        converse(limited.unwrap_or(agent), message).await
    };
    let reply = reply.await;
    sources.close().await;
    let reply = reply?;

    output.result(
        &json!({"text": reply.text(), "state": reply.state().as_str(), "reply": reply}),
        reply.summary(),
    )?;
    if let Some(task) = reply.task().filter(|task| task.status.state == TaskState::InputRequired) {
        eprintln!("to answer, ask again with --task {}", printable(&task.id));
    }
    Ok(if reply.state() == TaskState::Completed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Ctrl-C cancels the task.
async fn converse(agent: Client, message: Message) -> Result<Reply> {
    let started = Arc::new(OnceLock::new());
    let task_id = started.clone();
    let agent = agent.waiting_through_questions(false).on_change(move |task| {
        task_id.get_or_init(|| task.id.clone());
        eprintln!(
            "{}",
            printable(&format!(
                "task {}: {}",
                task.id,
                task.hold().unwrap_or(task.status.state.as_str())
            ))
        );
    });
    if let Some(reply) =
        shutdown::unless_requested(with_patience("the answer", agent.send(message))).await?
    {
        return reply.map_err(|error| call_failure(error.outcome(), error));
    }
    let is_cancelled = match started.get() {
        Some(task) => matches!(timeout(CANCEL_PATIENCE, agent.cancel(task)).await, Ok(Ok(_))),
        None => false,
    };
    let fate =
        if is_cancelled { "the task was cancelled" } else { "the task may still be running" };
    Err(call_failure(Outcome::MayHaveRun, format!("interrupted; {fate}")))
}

/// A bare name is looked for in the workspace, then on Swarmd, then on the mesh.
async fn find(sources: &Sources, agent: &str) -> Result<Client> {
    if agent.starts_with("http://") || agent.starts_with("https://") {
        return Ok(Client::direct(agent)?);
    }
    if agent.contains("://") || agent.parse::<Peer>().is_ok() {
        return Ok(sources.joined().await?.agent(agent));
    }
    // As `meshling tools` lists it.
    let name = agent.strip_suffix("__ask").unwrap_or(agent);
    let mut search = Search::default();
    if let Some(connections) = search.usable(&sources.connections) {
        let config = connections.credentials().workspace().config();
        let agents = config.skills().iter().filter(|skill| skill.agent.is_some());
        if search.finds(name, Ok(agents.map(|skill| skill.id.clone()).collect())) {
            return Ok(connections.agent(name));
        }
    }
    if let Some(swarmd) = search.usable(&sources.swarmd) {
        let agents = swarmd.subscriptions().await.map_err(Into::into);
        if search
            .finds(name, agents.map(|agents| agents.into_iter().map(|agent| agent.name).collect()))
        {
            return Ok(swarmd.agent(name));
        }
    }
    if sources.mesh.is_some() {
        let name = name.strip_prefix("mesh_").filter(|_| name != agent).unwrap_or(name);
        if search.finds(name, on_mesh(sources, name).await) {
            return Ok(sources.joined().await?.agent(&format!("a2a://{name}")));
        }
    }
    bail!(search.excuse(name))
}

/// `name` if it is announced, and otherwise those that are.
async fn on_mesh(sources: &Sources, name: &str) -> Result<Vec<String>> {
    let mesh = sources.joined().await?;
    if mesh.discover(&format!("a2a://{name}")).await.is_ok_and(|providers| !providers.is_empty()) {
        return Ok(vec![name.into()]);
    }
    Ok(mesh.browse("a2a").await?.iter().map(|listing| listing.service.name().into()).collect())
}

/// What a search for a name has met on its way.
#[derive(Default)]
struct Search {
    known: Vec<String>,
    failures: Vec<String>,
    has_looked: bool,
}

impl Search {
    fn usable<'a, T>(&mut self, source: &'a Option<Result<T>>) -> Option<&'a T> {
        source.as_ref()?.as_ref().map_err(|error| self.failures.push(format!("{error:#}"))).ok()
    }

    fn finds(&mut self, name: &str, names: Result<Vec<String>>) -> bool {
        self.has_looked = true;
        self.known.extend(
            names.map_err(|error| self.failures.push(format!("{error:#}"))).unwrap_or_default(),
        );
        self.known.iter().any(|known| known == name)
    }

    fn excuse(&self, name: &str) -> String {
        if !self.has_looked && self.failures.is_empty() {
            return NOTHING_SET_UP.into();
        }
        let nearest =
            self.known.iter().min_by_key(|known| strsim::damerau_levenshtein(name, known));
        let nearest =
            nearest.map(|known| format!("; the nearest is {known:?}")).unwrap_or_default();
        let failures: String =
            self.failures.iter().map(|failure| format!("\n  failed: {failure}")).collect();
        format!("there is no agent {name:?}{nearest}{failures}")
    }
}
