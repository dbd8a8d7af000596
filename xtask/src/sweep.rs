//! `cargo xtask sweep`: the lab tests that are too long for every run. They are marked `#[ignore]`.

use std::{fs, time::Instant};

use anyhow::{Context, Result, ensure};

use crate::{Workspace, lab::host, process::run, workspace::cargo};

const TESTS: [&str; 7] = ["test", "--quiet", "--package=xtask", "--features=lab", "--test=*", "--", "--ignored"];

#[derive(clap::Args)]
pub struct Options {
    /// Run only the tests whose names contain one of these
    words: Vec<String>,
    /// Leave out the tests that have passed since the last run without this flag
    #[arg(long)]
    resume: bool,
}

pub fn start(options: &Options) -> Result<()> {
    host::prepare().context("the lab cannot start")?;
    let (path, listed) = (
        Workspace::read()?.target().join("sweep-passed"),
        run(cargo().args(TESTS).arg("--list").args(&options.words))?,
    );
    let (mut passed, mut failed) =
        (fs::read_to_string(&path).ok().filter(|_| options.resume).unwrap_or_default(), Vec::new());
    let names: Vec<_> = listed.lines().filter_map(|line| line.strip_suffix(": test")).collect();
    ensure!(!names.is_empty(), "no test of the sweep has such a name");
    for name in &names {
        fs::write(&path, &passed)?;
        if passed.lines().any(|line| line == *name) {
            continue;
        }
        eprintln!("==> {name}");
        let (start, status) = (Instant::now(), cargo().args(TESTS).args(["--nocapture", "--exact", name]).status()?);
        eprintln!("==> {name}: {} in {:.0?}", if status.success() { "passed" } else { "FAILED" }, start.elapsed());
        if status.success() { passed += &format!("{name}\n") } else { failed.push(*name) }
    }
    fs::write(&path, &passed)?;
    ensure!(failed.is_empty(), "these failed, and --resume runs them again:\n{}", failed.join("\n"));
    eprintln!("==> sweep: all {} passed", names.len());
    Ok(())
}
