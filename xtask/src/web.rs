//! The npm package: its WebAssembly module, its checks, and its example.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use crate::shell::{self, cargo, command, root, target_dir};

const PACKAGE: &str = "bindings/web";
const TARGET: &str = "wasm32-unknown-unknown";
/// conda-forge has no such target for our minimum version.
const CONDA_RUST: &str = "1.96";

/// What the tests load.
pub(crate) struct Built {
    /// What `npm pack` has made.
    pub(crate) package: PathBuf,
    /// The folder of the module that has the tests' own Rust.
    pub(crate) fixture: PathBuf,
}

pub(crate) fn build() -> Result<Built> {
    let bindgen = install_bindgen()?;
    let mut compile = for_browser("build --locked --profile web -p meshling-web --lib --examples")?;
    shell::run(compile.env("CARGO_ENCODED_RUSTFLAGS", without_own_paths()?))?;

    let (compiled, folder) = (target_dir().join(TARGET).join("web"), target_dir().join("npm"));
    let (dist, fixture) = (Path::new(PACKAGE).join("dist"), folder.join("fixture"));
    fs::remove_dir_all(&dist).ok();
    for (module, name, to) in [
        ("meshling_web.wasm", "meshling", &dist.join("core")),
        ("examples/fixture.wasm", "fixture", &fixture),
    ] {
        let flags = format!("--target web --remove-producers-section --out-name {name} --out-dir");
        shell::run(command(&bindgen, &flags).arg(to).arg(compiled.join(module)))?;
    }

    shell::run(&mut npm("ci --silent --ignore-scripts"))?;
    let packed = shell::output(npm("pack --silent --pack-destination").arg(&folder))?;
    shell::run(&mut npm("run --silent check"))?;
    Ok(Built { package: folder.join(packed.trim()), fixture })
}

/// Its own settings forbid the clocks and the spawning that panic in a browser.
pub(crate) fn lint() -> Result<()> {
    let lint = "clippy --locked -p meshling-web --lib --examples";
    let mut lint = for_browser(lint)?;
    shell::run(lint.args(["--", "--deny", "warnings"]).env("CLIPPY_CONF_DIR", root().join(PACKAGE)))
}

pub(crate) fn run_example() -> Result<()> {
    build()?;
    shell::run(&mut cargo("build --locked --workspace --bin meshling"))?;
    let mut serve = command("node", "example/serve.js");
    shell::run(serve.current_dir(PACKAGE).env("MESHLING", target_dir().join("debug/meshling")))
}

/// Cargo with the standard library for WebAssembly: from rustup, or else as a toolchain from conda-forge.
fn for_browser(arguments: &str) -> Result<Command> {
    let arguments = format!("{arguments} --target {TARGET}");
    let libraries = format!("--print target-libdir --target {TARGET}");
    let has_target = Path::new(shell::output(&mut command("rustc", &libraries))?.trim()).exists();
    if has_target || shell::run(&mut command("rustup", &format!("target add {TARGET}"))).is_ok() {
        return Ok(cargo(&arguments));
    }
    let programs = target_dir().join("peers/rust-wasm/bin");
    if !programs.join("cargo").exists() {
        let create = format!(
            "create --yes --quiet --channel conda-forge rust={CONDA_RUST} rust-std-{TARGET}={CONDA_RUST} --prefix"
        );
        let installed = shell::run(command("micromamba", &create).arg(programs.with_file_name("")));
        installed
            .with_context(|| format!("neither rustup nor micromamba could install {TARGET}"))?;
    }
    let path = env::var_os("PATH").unwrap_or_default();
    let mut cargo = command(programs.join("cargo"), &arguments);
    cargo.env("PATH", env::join_paths([programs].into_iter().chain(env::split_paths(&path)))?);
    cargo.env_remove("CARGO");
    Ok(cargo)
}

/// A panic's message names its file, and the package should not show where it was built.
fn without_own_paths() -> Result<String> {
    let home = env::var_os("CARGO_HOME").map(PathBuf::from);
    let home =
        home.or_else(|| Some(env::home_dir()?.join(".cargo"))).context("no home directory")?;
    let registries = fs::read_dir(home.join("registry/src"))?
        .map(|folder| Ok(format!("--remap-path-prefix={}=", folder?.path().display())));
    Ok(registries.collect::<Result<Vec<_>>>()?.join("\x1f"))
}

/// The command must have the very version of the library.
fn install_bindgen() -> Result<PathBuf> {
    let id = shell::output(&mut cargo("pkgid --locked wasm-bindgen"))?;
    let version = id.trim().rsplit('@').next().context("no version of wasm-bindgen")?;
    let prefix = target_dir().join(format!("peers/wasm-bindgen-{version}"));
    let program = prefix.join("bin/wasm-bindgen");
    if !program.exists() {
        let install = format!(
            "install --quiet --locked --debug --no-default-features --bin wasm-bindgen wasm-bindgen-cli@{version} --root"
        );
        shell::run(cargo(&install).arg(&prefix).env("CARGO_PROFILE_DEV_DEBUG", "false"))?;
    }
    Ok(program)
}

fn npm(arguments: &str) -> Command {
    let mut command = command("npm", arguments);
    command.current_dir(PACKAGE);
    command
}
