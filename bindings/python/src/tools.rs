//! Python functions as tools.

use meshling::{
    Caller,
    mcp::{self, Functions, Json, Progress},
    toolbox::User,
};
use pyo3::prelude::*;

use crate::{
    callback::Callback,
    process::Held,
    values::{describe_caller, from_json},
};

#[pyclass(frozen, module = "meshling._native")]
pub(crate) struct Tools(pub(crate) Held<Functions>);

#[pymethods]
impl Tools {
    /// Each is MCP's definition of a tool, and what is asked with its arguments and an `Invocation`.
    /// That answers `{"value": …}`, or `{"result": …}` with a whole result.
    #[new]
    fn new(tools: Vec<(String, PyRef<'_, Callback>)>) -> PyResult<Self> {
        let mut functions = Functions::new();
        for (definition, callback) in tools {
            let function = callback.function()?;
            functions = functions.defined_tool(
                from_json(&definition)?,
                async move |arguments, invocation| {
                    let answer: Json = function
                        .ask((arguments.to_string(), Invocation(invocation.into())))
                        .await?
                        .parse()?;
                    let answer = answer.to_object().unwrap_or_default();
                    match answer.object("result") {
                        Some(result) => Ok(result.into()),
                        None => {
                            let value = answer.get("value").map(Json::parse).transpose()?;
                            Ok(mcp::ToolResult::of_value(value.unwrap_or_default()))
                        }
                    }
                },
            );
        }
        Ok(Self(functions.into()))
    }
}

#[pyclass(frozen, module = "meshling._native")]
pub(crate) struct Invocation(Held<mcp::Invocation>);

#[pymethods]
impl Invocation {
    fn caller(&self) -> PyResult<Option<String>> {
        Ok(self.0.get()?.get::<Caller>().map(|caller| describe_caller(caller).to_string()))
    }

    fn user(&self) -> PyResult<Option<&str>> {
        Ok(self.0.get()?.get::<User>().map(|User(user)| &**user))
    }

    fn report(&self, done: f64, total: Option<f64>, message: Option<String>) -> PyResult<()> {
        let mut progress = Progress::new(done);
        progress.total = total;
        progress.message = message;
        self.0.get()?.report(progress);
        Ok(())
    }
}
