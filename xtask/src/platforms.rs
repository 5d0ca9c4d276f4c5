//! Linting for the systems that the tests do not run on.

use anyhow::Result;

use crate::shell::{self, cargo, command, root};

const TARGETS: [&str; 2] = ["aarch64-apple-darwin", "x86_64-pc-windows-msvc"];

pub(crate) fn check() -> Result<()> {
    shell::run(command("rustup", "target add").args(TARGETS))?;
    for target in TARGETS {
        let lint = format!(
            "clippy --locked --workspace --bin meshling --target {target} -- --deny warnings"
        );
        // Nothing is linked, so the dependencies' C need not be compiled.
        shell::run(
            cargo(&lint)
                .env("TARGET_CC", "true")
                .env("TARGET_AR", root().join("xtask/empty-archive"))
                .env("AWS_LC_SYS_PREBUILT_NASM", "1"),
        )?;
    }
    Ok(())
}
