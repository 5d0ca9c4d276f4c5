//! Tests against published peers, which this installs at pinned versions.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result, ensure};

use crate::{
    python,
    shell::{self, cargo, command, target_dir},
    web,
};

const GO_PEER: &str = "testdata/peers/go";
const GO_MCP: &str = "testdata/peers/go-mcp";
const GO_OBSERVER: &str = "testdata/peers/go-observer";
const JS_PEER: &str = "testdata/peers/js";
pub(crate) const PYTHON_PEERS: &str = "testdata/peers/python";
/// These are run a second time, with the Python package's runner in our member's place.
const MESH_TESTS: [&str; 5] = ["python_sdk", "go_router", "go_node", "a2a_client", "publishing"];

pub(crate) fn run(pytest_arguments: &[String]) -> Result<()> {
    let python = install_python("requirements")?;
    let old_a2a = install_python("requirements-a2a-0.3")?;
    let swarmkit = install_python("requirements-swarmkit")?;
    for servers in ["1.6", "1.9", "1.20", "servers"] {
        install_python(&format!("requirements-mcp-{servers}"))?;
    }
    let in_peers = |arguments| {
        let mut command = command(&python, arguments);
        command.current_dir(PYTHON_PEERS);
        command
    };
    for check in ["-m ruff check", "-m ruff format --check", "-m mypy ."] {
        shell::run(&mut in_peers(check))?;
    }
    shell::run(
        in_peers("-m mypy a2a_agent_v03.py a2a_client_v03.py a2a_push_v03.py --python-executable")
            .arg(&old_a2a),
    )?;

    let go_peer = build_go_peer()?;
    for (version, module) in [("1.2", "sdk-1.2.mod"), ("1.8", "sdk-1.8.mod"), ("1.9", "go.mod")] {
        build_go(GO_MCP, module, &format!("go-mcp-{version}"))?;
    }
    let go_observer = build_go(GO_OBSERVER, "go.mod", "go-observer")?;
    install_js_peers()?;
    let vault = install_vault()?;
    web::lint()?;
    let web = web::build()?;

    // With the tests, so that this is the build that `cargo test --workspace` left.
    let programs =
        "--examples --bin meshling --bin swarmd-runner --bin toolbox-fixture --bin agent-fixture";
    shell::run(&mut cargo(&format!("build --locked --workspace --tests {programs}")))?;
    if pytest_arguments.is_empty() {
        shell::run(&mut cargo("test --locked --workspace --test stores -- --ignored"))?;
    }
    let peers = [
        ("MESHLING", target_dir().join("debug/meshling")),
        ("SWARMD_RUNNER", target_dir().join("debug/swarmd-runner")),
        ("TOOLBOX_FIXTURE", target_dir().join("debug/toolbox-fixture")),
        ("AGENT_FIXTURE", target_dir().join("debug/agent-fixture")),
        ("PYTHON_A2A_0_3", old_a2a),
        ("VAULT", vault),
        ("GO_PEER", go_peer),
        ("GO_OBSERVER", go_observer),
        ("PYTHON_SWARMKIT", swarmkit),
        ("NPM_PACKAGE", web.package),
        ("WEB_FIXTURE", web.fixture),
    ];
    shell::run(in_peers("-m pytest").args(pytest_arguments).envs(peers.clone()))?;
    if pytest_arguments.is_empty() {
        python::check(&[])?;
        let mut again = in_peers("-m pytest");
        again.args(MESH_TESTS.map(|name| format!("tests/test_{name}.py"))).envs(peers);
        shell::run(again.env("MESHLING_RUNNER", "python").env("PYTHONPATH", python::source_dir()))?;
    }
    Ok(())
}

pub(crate) fn install_js_peers() -> Result<()> {
    let node =
        String::from_utf8(command("node", "-p parseInt(process.versions.node)").output()?.stdout)?;
    ensure!(node.trim().parse::<u32>()? >= 22, "the JS peers need Node 22 or later");
    for step in ["ci --silent --ignore-scripts", "run --silent check"] {
        shell::run(command("npm", step).current_dir(JS_PEER))?;
    }
    Ok(())
}

pub(crate) fn write_vectors() -> Result<()> {
    let python = install_python("requirements")?;
    shell::run(command(python, "make_vectors.py ../../vectors").current_dir(PYTHON_PEERS))
}

pub(crate) fn build_go_peer() -> Result<PathBuf> {
    build_go(GO_PEER, "go.mod", "go-peer")
}

fn install_vault() -> Result<PathBuf> {
    let prefix = target_dir().join("peers/vault");
    let vault = prefix.join("bin/vault");
    if !vault.exists() {
        let create = "create --yes --quiet --channel conda-forge vault=2.0.1 --prefix";
        let installed = shell::run(command("micromamba", create).arg(&prefix));
        installed.context("HashiCorp Vault is installed with micromamba")?;
    }
    Ok(vault)
}

/// Builds and lints the program in `folder`, with the versions that `module` names.
fn build_go(folder: &str, module: &str, name: &str) -> Result<PathBuf> {
    let binary = target_dir().join("peers").join(name);
    let build = format!("build -modfile={module} -buildvcs=false -o");
    shell::run(command("go", &build).arg(&binary).current_dir(folder))?;
    shell::run(command("go", &format!("vet -modfile={module}")).current_dir(folder))?;
    let unformatted = command("gofmt", "-l").arg(folder).output()?.stdout;
    ensure!(unformatted.is_empty(), "run gofmt on {}", String::from_utf8_lossy(&unformatted));
    Ok(binary)
}

/// Returns the interpreter of an environment that has what `<list>.txt` names.
pub(crate) fn install_python(list: &str) -> Result<PathBuf> {
    let environment = target_dir().join("peers").join(list);
    let python = environment.join("bin/python");
    let requirements = format!("{PYTHON_PEERS}/{list}.txt");
    let (wanted, stamp) = (fs::read_to_string(&requirements)?, environment.join("installed.txt"));
    if fs::read_to_string(&stamp).ok().as_ref() != Some(&wanted) {
        shell::run(command("python3", "-m venv --clear").arg(&environment))?;
        shell::run(command(&python, "-m pip install --quiet --requirement").arg(&requirements))?;
        fs::write(stamp, wanted)?;
    }
    Ok(python)
}
