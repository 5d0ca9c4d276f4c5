//! Repository chores, run as `cargo xtask <task>`.

mod codegen;
mod dependencies;
mod interop;
mod layers;
mod pages;
mod platforms;
mod python;
mod release;
mod shell;
mod stress;
mod tidy;
mod verify;
mod web;

use std::process::ExitCode;

use anyhow::{Result, bail};

const USAGE: &str = "\
usage: cargo xtask <task>

  codegen           regenerate the protobuf bindings, the Datalog baseline and embedded examples
  verify            fail if any of those is stale, on a lint, or on a break of the released API
  platforms         lint the command and its libraries for macOS and Windows
  record-api DIR    make the API of the checkout in DIR the one that `verify` guards
  interop [ARGS…]   install the published peers and test against them; ARGS go to pytest
  python [ARGS…]    lint and test the Python package alone, which `interop` also does
  wheel             build the Python wheel, and try it and an install from git
  web               build the npm package, into target/npm
  web-example       serve its example page, with a mesh for it to join
  vectors           regenerate testdata/vectors with those peers
  bench [WORD…]     measure against those peers; WORDs keep the rows whose titles have one
  soak [SCENE…] [SECONDS]    limits, load, and faults for SECONDS or ten minutes
  fuzz [TARGET…] [SECONDS]   fuzz each of our parsers for SECONDS or ten minutes";

fn main() -> ExitCode {
    let result = run().inspect_err(|error| eprintln!("error: {error:#}"));
    if result.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn run() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    std::env::set_current_dir(shell::root())?;
    match arguments.split_first().map(|(task, rest)| (task.as_str(), rest)) {
        Some(("codegen", [])) => codegen::write(),
        Some(("verify", [])) => verify::run(),
        Some(("platforms", [])) => platforms::check(),
        Some(("record-api", [checkout])) => release::record(checkout.as_ref()),
        Some(("interop", rest)) => interop::run(rest),
        Some(("python", rest)) => interop::install_js_peers().and_then(|()| python::check(rest)),
        Some(("wheel", [])) => python::check_installs(),
        Some(("web", [])) => web::build().map(|built| println!("{}", built.package.display())),
        Some(("web-example", [])) => web::run_example(),
        Some(("vectors", [])) => interop::write_vectors(),
        Some(("bench", rest)) => stress::bench(rest),
        Some(("soak", rest)) => stress::soak(rest),
        Some(("fuzz", rest)) => stress::fuzz(rest),
        Some(("help" | "--help" | "-h", _)) => {
            println!("{USAGE}");
            Ok(())
        }
        _ => bail!(USAGE),
    }
}
