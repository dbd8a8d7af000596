//! `cargo xtask test`: every check, with the quickest first.

use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::{lab::host, workspace::cargo};

#[derive(clap::Args)]
pub struct Options {
    /// Leave out the tests that boot a lab
    #[arg(long)]
    no_lab: bool,
    /// Run only the tests whose names contain this
    filter: Option<String>,
}

pub fn run(options: &Options) -> Result<()> {
    if !options.no_lab {
        host::prepare().context("the lab cannot start (--no-lab leaves its tests out)")?;
    }
    let filter = options.filter.as_deref();
    crate::layers::check(&crate::Workspace::read()?)?;
    eprintln!("==> layers and dependencies: passed");
    step("formatting", "fmt --all --check", None)?;
    step("clippy", "clippy --workspace --all-targets --features xtask/lab -- -D warnings", None)?;
    // Clippy saw the features that tests turn on. This sees the code as it is shipped.
    step("check", "check --workspace", None)?;
    step("unit tests", "test --workspace --", filter)?;
    if options.no_lab {
        eprintln!("==> lab tests: left out by --no-lab");
        return Ok(());
    }
    step("lab tests", "test --package xtask --features lab --test * --no-fail-fast -- --test-threads=1", filter)
}

fn step(name: &str, arguments: &str, filter: Option<&str>) -> Result<()> {
    eprintln!("==> {name}");
    let start = Instant::now();
    let status = cargo().args(arguments.split(' ')).args(filter).status().context("cannot start cargo")?;
    ensure!(status.success(), "{name} failed: `cargo {arguments}` ended with {status}");
    eprintln!("==> {name}: passed in {:.0?}", start.elapsed());
    Ok(())
}
