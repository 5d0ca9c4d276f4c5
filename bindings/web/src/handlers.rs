//! JavaScript's functions as an agent, and as tools.

use js_sys::Function;
use meshling::{
    Caller,
    a2a::{self, Agent, AgentCard, Answer, Part},
    mcp::{self, Functions, Json, Progress, Tool, ToolResult},
};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use wasm_bindgen::prelude::*;

use crate::{
    callback::Callback,
    error::{Result, invalid},
    values::{describe_caller, from_json},
};

/// How a handler leaves its task.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum Ending {
    Completed(Vec<Part>),
    Message(Vec<Part>),
    Question(String),
    AuthRequired(String),
    Failed(String),
    Rejected(String),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AgentOptions {
    description: String,
    /// Any further members of the card.
    card: Map<String, Value>,
    task_bytes: Option<usize>,
}

/// `handler` is asked with a [`Job`], and gives an [`Ending`].
pub(crate) fn agent(name: &str, options: &str, handler: Function) -> Result<Agent> {
    let AgentOptions { description, card: members, task_bytes } = from_json(options)?;
    let usual = AgentCard::new(name, &description).with_skill(name, &description);
    let card = members.into_iter().fold(usual, |card, (member, value)| card.with(&member, value));
    let handler = Callback::from(handler);
    let agent = Agent::new(card, move |job: a2a::Job| {
        let ending = handler.ask_for_text(&[Job(job).into()]);
        async move {
            Ok(match ending.await?.parse::<Json>()?.parse()? {
                Ending::Completed(parts) => Answer::completed(parts),
                Ending::Message(parts) => Answer::message(parts),
                Ending::Question(text) => Answer::question(text),
                Ending::AuthRequired(text) => Answer::auth_required(text),
                Ending::Failed(reason) => Answer::failed(reason),
                Ending::Rejected(reason) => Answer::rejected(reason),
            })
        }
    });
    Ok(agent.with_limits(|limits| limits.task_bytes = task_bytes.unwrap_or(limits.task_bytes)))
}

#[wasm_bindgen]
pub struct Job(a2a::Job);

#[wasm_bindgen]
impl Job {
    pub fn describe(&self) -> String {
        let job = &self.0;
        let caller = job.extensions().get::<Caller>().map(describe_caller);
        json!({"text": job.text(), "message": job.message(), "task": job.task(), "caller": caller})
            .to_string()
    }

    pub fn progress(&self, note: String) {
        self.0.progress(note);
    }

    pub fn write(&self, part: &str) -> Result<()> {
        self.0.write(from_json::<Part>(part)?).map_err(invalid)
    }

    pub fn attach(&self, name: &str, parts: &str) -> Result<()> {
        self.0.attach(name, from_json::<Vec<Part>>(parts)?).map_err(invalid)
    }
}

/// `handler` is asked with a tool's position, its arguments and an [`Invocation`]. It gives
/// `{"value": …}`, or `{"result": …}` with a whole result.
pub(crate) fn tools(definitions: &str, handler: Function) -> Result<Functions> {
    let handler = Callback::from(handler);
    let mut functions = Functions::new();
    for (position, tool) in from_json::<Vec<Tool>>(definitions)?.into_iter().enumerate() {
        let handler = handler.clone();
        functions = functions.defined_tool(tool, move |arguments: Value, invocation| {
            let arguments =
                [position.into(), arguments.to_string().into(), Invocation(invocation).into()];
            let answer = handler.ask_for_text(&arguments);
            async move {
                let answer = answer.await?.parse::<Json>()?.to_object().unwrap_or_default();
                Ok(match answer.object("result") {
                    Some(result) => result.into(),
                    None => {
                        let value = answer.get("value").map(Json::parse).transpose()?;
                        ToolResult::of_value(value.unwrap_or_default())
                    }
                })
            }
        });
    }
    Ok(functions)
}

#[wasm_bindgen]
pub struct Invocation(mcp::Invocation);

#[wasm_bindgen]
impl Invocation {
    pub fn caller(&self) -> String {
        json!(self.0.get::<Caller>().map(describe_caller)).to_string()
    }

    pub fn report(&self, done: f64, total: Option<f64>, message: Option<String>) {
        let mut progress = Progress::new(done);
        progress.total = total;
        progress.message = message;
        self.0.report(progress);
    }
}
