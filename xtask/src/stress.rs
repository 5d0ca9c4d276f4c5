//! Benchmarks, the soak and fuzzing. They take too long for CI.

use std::{fs, path::PathBuf};

use anyhow::{Result, ensure};

use crate::{
    interop::{PYTHON_PEERS, build_go_peer, install_python},
    shell::{self, cargo, command, root, target_dir},
};

const FUZZ_TARGETS: [&str; 6] = ["frames", "tasks", "paths", "cards", "templates", "state"];
const FUZZ_SECONDS: &str = "600";

pub(crate) fn bench(cases: &[String]) -> Result<()> {
    let swarmkit = install_python("requirements-swarmkit")?.with_file_name("swarmkit");
    let peers =
        [("BENCH", build()?.join("bench")), ("GO_PEER", build_go_peer()?), ("SWARMKIT", swarmkit)];
    shell::run(
        command(install_python("requirements")?, "bench.py")
            .args(cases)
            .envs(peers)
            .current_dir(PYTHON_PEERS),
    )
}

pub(crate) fn soak(arguments: &[String]) -> Result<()> {
    // 500 members and their router share one process.
    let script = r#"ulimit -n "$(ulimit -Hn)" && exec "$0" "$@""#;
    shell::run(command("sh", "-c").arg(script).arg(build()?.join("soak")).args(arguments))
}

/// Each argument is a target, or the seconds to give each.
pub(crate) fn fuzz(arguments: &[String]) -> Result<()> {
    let (seconds, mut targets): (Vec<_>, Vec<_>) =
        arguments.iter().map(String::as_str).partition(|word| word.parse::<u32>().is_ok());
    ensure!(
        targets.iter().all(|target| FUZZ_TARGETS.contains(target)),
        "the targets are {FUZZ_TARGETS:?}"
    );
    if targets.is_empty() {
        targets = FUZZ_TARGETS.into();
    }
    let mut build =
        cargo("build --locked --profile bench --package meshling-bench --features fuzz --bin fuzz");
    shell::run(build.env("RUSTC_WORKSPACE_WRAPPER", root().join("bench/instrument")))?;

    for target in targets {
        let (found, given) =
            (target_dir().join("fuzz").join(target), root().join("bench/corpus").join(target));
        fs::create_dir_all(&found)?;
        let limits = format!(
            "-max_total_time={} -timeout=10 -verbosity=0 -print_final_stats=1",
            seconds.last().unwrap_or(&FUZZ_SECONDS)
        );
        let mut fuzzer = command(target_dir().join("release/fuzz"), &limits);
        fuzzer.arg(&found).args(given.is_dir().then_some(given));
        shell::run(fuzzer.env("MESHLING_FUZZ", target).current_dir(target_dir().join("fuzz")))?;
    }
    Ok(())
}

/// Returns the folder of the programs.
fn build() -> Result<PathBuf> {
    shell::run(&mut cargo("build --locked --profile bench --package meshling-bench"))?;
    Ok(target_dir().join("release"))
}
