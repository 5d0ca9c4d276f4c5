//! A PostgreSQL server of a test's own, on loopback. It needs Debian's `postgresql` package.

use std::{
    net::TcpListener,
    path::PathBuf,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

/// It stops when this is dropped.
#[derive(Debug)]
pub struct Postgres {
    programs: PathBuf,
    folder: TempDir,
    port: u16,
    is_root: bool,
}

impl Postgres {
    /// Makes a new database, and starts it.
    pub fn new() -> Result<Self> {
        let versions = std::fs::read_dir("/usr/lib/postgresql").context("install postgresql")?;
        let programs = versions.flatten().map(|entry| entry.path().join("bin")).max();
        let server = Self {
            programs: programs.context("install postgresql")?,
            folder: tempfile::tempdir()?,
            port: TcpListener::bind("127.0.0.1:0")?.local_addr()?.port(),
            is_root: Command::new("id").arg("-u").output()?.stdout == b"0\n",
        };
        if server.is_root {
            ensure!(
                Command::new("chown").arg("postgres").arg(server.folder.path()).status()?.success()
            );
        }
        server
            .run("initdb", &["--username=test", "--auth=trust", "--no-sync", "--encoding=UTF8"])?;
        server.start()?;
        Ok(server)
    }

    /// Its URL.
    pub fn url(&self) -> String {
        format!("postgresql://test@127.0.0.1:{}/postgres", self.port)
    }

    /// Returns once it takes connections.
    pub fn start(&self) -> Result<()> {
        let options = format!("-h 127.0.0.1 -p {} -k {}", self.port, self.folder.path().display());
        self.run("pg_ctl", &["-l", "log", "-o", &options, "start"])
    }

    /// Stops it as a crash would.
    pub fn crash(&self) -> Result<()> {
        self.run("pg_ctl", &["stop", "-m", "immediate"])
    }

    fn run(&self, program: &str, arguments: &[&str]) -> Result<()> {
        // It will not run as root.
        let mut command = Command::new(if self.is_root { "runuser" } else { "env" });
        command.args(if self.is_root { &["-u", "postgres", "--"][..] } else { &[] });
        command.arg(self.programs.join(program)).args(["-D", "data"]).args(arguments);
        let status = command.current_dir(self.folder.path()).stdout(Stdio::null()).status()?;
        ensure!(status.success(), "{program} failed");
        Ok(())
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.crash().ok();
    }
}
