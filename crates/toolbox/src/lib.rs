//! One catalogue of local functions, MCP tools and remote agents, from any mix of sources. Start
//! from [`Toolbox`].
//!
//! ```
//! use meshling_toolbox::Toolbox;
//! use serde_json::json;
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let (dev, platform) = (meshling_dev::DevMesh::start().await?, meshling_dev::DevSwarmd::start().await?);
//! # let (mesh, swarmd) = (dev.join().await?, platform.join()?);
//! let toolbox = Toolbox::builder().source(mesh).source(swarmd).build();
//!
//! let catalog = toolbox.catalog().await;
//! let for_the_model = catalog.openai_tools();
//! assert_eq!(catalog.call("mesh_calc__add", json!({"a": 2, "b": 3})).await?.text(), "5");
//! assert_eq!(catalog.call("echo", json!({"prompt": "hi"})).await?.text(), "echo: hi");
//! # assert_eq!(for_the_model.len(), catalog.entries().len());
//! # Ok(()) }
//! ```

mod agent_tool;
mod builder;
mod call;
mod catalog;
mod compose;
mod digest;
mod engine;
mod error;
mod filters;
mod group;
mod handler;
mod items;
mod links;
mod listen;
mod mend;
mod model_tools;
mod models;
mod names;
mod pattern;
mod personal;
mod pins;
mod reading;
#[cfg(feature = "rig")]
mod rig;
mod schema;
mod servers;
mod service;
mod source;
mod toolbox;
mod uris;

pub use builder::Builder;
pub use call::{Call, User};
pub use catalog::{Catalog, Entry, Failure};
pub use error::Error;
pub use futures::{future::BoxFuture, stream::BoxStream};
pub use group::Group;
pub use items::{Item, Items};
pub use meshling_a2a_http as a2a;
pub use meshling_carrier::{CallError, CarrierError, Outcome};
#[cfg(feature = "connections")]
pub use meshling_connections as connections;
pub use meshling_mcp_relay as mcp;
#[cfg(feature = "mesh")]
pub use meshling_session as mesh;
#[cfg(feature = "swarmd")]
pub use meshling_swarmd as swarmd;
pub use model_tools::{LeftOut, ModelApi, ModelTools};
pub use models::{ModelServer, Models};
#[cfg(feature = "mesh")]
pub use source::mesh::MeshSource;
pub use source::{Notice, Source};
pub use toolbox::Toolbox;
