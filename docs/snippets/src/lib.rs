//! The body of each function here is a snippet, which `cargo xtask codegen` copies into its page.
//! Its parameters are what the page takes as given. Imports go in the body, where readers see them.
#![allow(dead_code, unused_variables, reason = "snippets are compiled, and not run")]

mod agents;
mod connections;
mod mcp;
mod mesh;
mod swarmd;
mod toolbox;

type Result = std::result::Result<(), Box<dyn std::error::Error>>;
