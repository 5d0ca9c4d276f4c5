//! Benchmarks, the soak and fuzzing. They take too long for CI.

use std::{fs, num::NonZeroU32, path::PathBuf};

use anyhow::{Result, bail};

use crate::{
    interop::{PYTHON_PEERS, build_go_peer, install_js_peers, install_python},
    python,
    shell::{self, cargo, command, root, target_dir},
    web,
};

const SCENES: [&str; 5] = ["limits", "load", "networks", "replicas", "faults"];
const FUZZ_TARGETS: [&str; 7] =
    ["frames", "messages", "tasks", "paths", "cards", "templates", "state"];
const FUZZ_SECONDS: u32 = 600;

pub(crate) fn bench(cases: &[String]) -> Result<()> {
    let swarmkit = install_python("requirements-swarmkit")?.with_file_name("swarmkit");
    let programs = build()?;
    shell::run(&mut cargo("build --locked --release --package meshling-cli"))?;
    install_js_peers()?;
    let peers = [
        ("NPM_PACKAGE", web::build()?.package),
        ("BENCH", programs.join("bench")),
        ("MESHLING", programs.join("meshling")),
        ("WHEEL_PYTHON", python::install_wheel()?),
        ("GO_PEER", build_go_peer()?),
        ("SWARMKIT", swarmkit),
        ("FASTMCP_PYTHON", install_python("requirements-mcp-servers")?),
    ];
    shell::run(
        command(install_python("requirements")?, "bench.py")
            .args(cases)
            .envs(peers)
            .current_dir(PYTHON_PEERS),
    )
}

pub(crate) fn soak(arguments: &[String]) -> Result<()> {
    // Before the build, which takes minutes.
    choose(&SCENES, arguments)?;
    // 500 members and their router share one process.
    let script = r#"ulimit -n "$(ulimit -Hn)" && exec "$0" "$@""#;
    shell::run(command("sh", "-c").arg(script).arg(build()?.join("soak")).args(arguments))
}

pub(crate) fn fuzz(arguments: &[String]) -> Result<()> {
    let (targets, seconds) = choose(&FUZZ_TARGETS, arguments)?;
    let mut build =
        cargo("build --locked --profile bench --package meshling-bench --features fuzz --bin fuzz");
    shell::run(build.env("RUSTC_WORKSPACE_WRAPPER", root().join("bench/instrument")))?;

    for target in targets {
        let (found, given) =
            (target_dir().join("fuzz").join(target), root().join("bench/corpus").join(target));
        fs::create_dir_all(&found)?;
        let limits = format!(
            "-max_total_time={} -timeout=10 -verbosity=0 -print_final_stats=1",
            seconds.map_or(FUZZ_SECONDS, NonZeroU32::get)
        );
        let mut fuzzer = command(target_dir().join("release/fuzz"), &limits);
        fuzzer.arg(&found).args(given.is_dir().then_some(given));
        shell::run(fuzzer.env("MESHLING_FUZZ", target).current_dir(target_dir().join("fuzz")))?;
        println!("{target}: nothing found");
    }
    Ok(())
}

/// Each argument is one of `names`, or a number of seconds. Naming none chooses all.
fn choose<'a>(
    names: &[&'a str],
    arguments: &'a [String],
) -> Result<(Vec<&'a str>, Option<NonZeroU32>)> {
    let (mut chosen, mut seconds) = (Vec::new(), None);
    for word in arguments {
        if names.contains(&word.as_str()) {
            chosen.push(word.as_str());
        } else if let Ok(number) = word.parse() {
            seconds = Some(number);
        } else {
            bail!("{word:?} is neither a number of seconds above 0 nor one of {names:?}");
        }
    }
    Ok((if chosen.is_empty() { names.into() } else { chosen }, seconds))
}

/// Returns the folder of the programs.
fn build() -> Result<PathBuf> {
    shell::run(&mut cargo("build --locked --profile bench --package meshling-bench"))?;
    Ok(target_dir().join("release"))
}
