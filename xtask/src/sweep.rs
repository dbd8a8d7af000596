//! `cargo xtask sweep`: the lab tests that are too long for every run. They are marked `#[ignore]`.

use std::{
    fs::{self, File, OpenOptions},
    io::Write,
    num::NonZeroUsize,
    path::Path,
    sync::atomic::{AtomicUsize, Ordering},
    thread,
    time::Instant,
};

use anyhow::{Context, Result, ensure};

use crate::{
    Workspace,
    lab::{host, state},
    process::run,
    workspace::cargo,
};

const TESTS: [&str; 7] = ["test", "--quiet", "--package=xtask", "--features=lab", "--test=*", "--", "--ignored"];

#[derive(clap::Args)]
pub struct Options {
    /// Run only the tests whose names contain one of these, in this order
    words: Vec<String>,
    /// Leave out the tests that have passed since the last run without this flag
    #[arg(long)]
    resume: bool,
    /// How many labs to run side by side
    #[arg(long, short, value_name = "N", default_value = "1")]
    jobs: NonZeroUsize,
}

/// Runs one test in the lab of this number, and says whether it has passed.
fn passes(name: &str, lab: usize, logs: &Path) -> Result<bool> {
    let path = logs.join(name.replace("::", "-") + ".log");
    let (log, start) = (File::create(&path)?, Instant::now());
    let mut test = cargo();
    test.args(TESTS).args(["--nocapture", "--exact", name]).env(state::VARIABLE, state::folder(lab));
    let is_passed = test.stdout(log.try_clone()?).stderr(log).status()?.success();
    let outcome = if is_passed { "passed".into() } else { format!("FAILED, see {}", path.display()) };
    eprintln!("==> {name} ({:.0?}): {outcome}", start.elapsed());
    Ok(is_passed)
}

pub fn start(options: &Options) -> Result<()> {
    host::prepare().context("the lab cannot start")?;
    let workspace = Workspace::read()?;
    let (path, logs) = (workspace.target().join("sweep-passed"), workspace.logs_dir("sweep"));
    let listed = run(cargo().args(TESTS).arg("--list").args(&options.words))?;
    let mut names: Vec<_> = listed.lines().filter_map(|line| line.strip_suffix(": test")).collect();
    ensure!(!names.is_empty(), "no test of the sweep has such a name");
    names.sort_by_key(|name| options.words.iter().position(|word| name.contains(word)));
    let earlier = fs::read_to_string(&path).ok().filter(|_| options.resume).unwrap_or_default();
    fs::write(&path, &earlier).and_then(|()| fs::create_dir_all(&logs))?;
    let (record, next) = (OpenOptions::new().append(true).open(&path)?, AtomicUsize::new(0));
    let is_in = |list: &str, name: &str| list.lines().any(|line| line == name);
    let work = |lab| {
        while let Some(name) = names.get(next.fetch_add(1, Ordering::Relaxed)) {
            if !is_in(&earlier, name) && passes(name, lab, &logs)? {
                (&record).write_all(format!("{name}\n").as_bytes())?;
            }
        }
        anyhow::Ok(())
    };
    thread::scope(|scope| {
        let labs: Vec<_> = (0..options.jobs.get()).map(|lab| scope.spawn(move || work(lab))).collect();
        labs.into_iter().try_for_each(|lab| lab.join().ok().context("a lab's thread has panicked")?)
    })?;
    let passed = fs::read_to_string(&path)?;
    let failed: Vec<_> = names.iter().copied().filter(|name| !is_in(&passed, name)).collect();
    ensure!(failed.is_empty(), "these failed, and --resume runs them again:\n{}", failed.join("\n"));
    eprintln!("==> sweep: all {} passed", names.len());
    Ok(())
}
