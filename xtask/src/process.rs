//! Running programs with their output captured and a deadline.

use std::{
    fmt,
    io::{Read, Write},
    os::unix::process::CommandExt,
    process::{ChildStdin, Command, ExitStatus, Stdio},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process_group};

/// Longer than kubeadm waits for a control plane, so that its own error is the one reported.
pub const DEADLINE: Duration = Duration::from_secs(300);
const POLL: Duration = Duration::from_millis(2);

/// Runs a program on the host to its end and returns what it printed. A failure carries its error output.
pub fn run(command: &mut Command) -> Result<String> {
    let output = command.stdin(Stdio::null()).output().with_context(|| format!("cannot start {command:?}"))?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} ended with {}: {}", output.status, stderr.trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// `word` as a shell reads it back.
pub fn quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

/// How a command ended, and what it printed.
#[derive(Clone, Debug)]
pub struct Output {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.status)?;
        for (name, text) in [("stdout", &self.stdout), ("stderr", &self.stderr)] {
            if !text.is_empty() {
                write!(f, "\n--- {name}\n{}", text.trim_end())?;
            }
        }
        Ok(())
    }
}

/// A running command. Dropping it kills the command, with the rest of its process group.
pub struct Child {
    what: String,
    process: std::process::Child,
    stdout: Capture,
    stderr: Capture,
}

impl Child {
    pub(crate) fn spawn(command: &mut Command, what: String) -> Result<Self> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        let mut process = command.spawn().with_context(|| format!("cannot start {what}"))?;
        let stdout = Capture::start(process.stdout.take().context("the command has no output pipe")?);
        let stderr = Capture::start(process.stderr.take().context("the command has no error pipe")?);
        Ok(Self { what, process, stdout, stderr })
    }

    /// The command's input, which it sees end when this is dropped.
    pub(crate) fn take_stdin(&mut self) -> Result<ChildStdin> {
        self.process.stdin.take().with_context(|| format!("the input of {} is already closed", self.what))
    }

    /// Sends the whole input from another thread, so that a command that does not read it cannot outlast a deadline.
    pub(crate) fn feed(mut self, input: Vec<u8>) -> Result<Self> {
        let mut stdin = self.take_stdin()?;
        thread::spawn(move || stdin.write_all(&input));
        Ok(self)
    }

    /// What the command has printed so far.
    pub fn stdout(&self) -> String {
        self.stdout.text()
    }

    /// What the command has printed to its error stream so far.
    pub fn stderr(&self) -> String {
        self.stderr.text()
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.process.try_wait(), Ok(None))
    }

    /// Waits up to five minutes for the command to end.
    pub fn wait(self) -> Result<Output> {
        self.wait_for(DEADLINE)
    }

    /// Waits for the command to end. Past `timeout` it is killed, and the error carries its output.
    pub fn wait_for(mut self, timeout: Duration) -> Result<Output> {
        self.finish(timeout)
    }

    /// Sends SIGKILL to the command's process group.
    pub fn kill(mut self) -> Result<Output> {
        self.stop();
        self.output()
    }

    /// Waits for the command, requires that it succeeded, and returns its output byte for byte.
    pub fn succeed(mut self) -> Result<Vec<u8>> {
        let output = self.finish(DEADLINE)?;
        ensure!(output.status.success(), "{} ended with {output}", self.what);
        Ok(self.stdout.bytes().clone())
    }

    fn finish(&mut self, timeout: Duration) -> Result<Output> {
        if !poll(timeout, || !self.is_running()) {
            self.stop();
            let output = self.output()?;
            bail!("{} was still running after {timeout:?}, and was ended with {output}", self.what);
        }
        self.output()
    }

    fn stop(&mut self) {
        // Once the leader is reaped its id may belong to someone else.
        if self.is_running() {
            let _ = kill_process_group(Pid::from_child(&self.process), Signal::KILL);
            let _ = self.process.wait();
        }
    }

    fn output(&mut self) -> Result<Output> {
        let status = self.process.wait().with_context(|| format!("cannot wait for {}", self.what))?;
        // A process that the command left in the background may hold the pipes open for ever.
        poll(Duration::from_secs(2), || self.stdout.reader.is_finished() && self.stderr.reader.is_finished());
        Ok(Output { status, stdout: self.stdout(), stderr: self.stderr() })
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.stop();
    }
}

fn poll(timeout: Duration, mut done: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !done() {
        if start.elapsed() >= timeout {
            return false;
        }
        thread::sleep((start.elapsed() / 20).clamp(POLL, POLL * 10));
    }
    true
}

/// Drains a pipe as it fills, so that the writer never blocks.
struct Capture {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
}

impl Capture {
    fn start(mut pipe: impl Read + Send + 'static) -> Self {
        let bytes = Arc::new(Mutex::new(Vec::new()));
        let sink = Arc::clone(&bytes);
        let reader = thread::spawn(move || {
            let mut buffer = [0; 16384];
            while let Ok(length @ 1..) = pipe.read(&mut buffer) {
                sink.lock().unwrap_or_else(PoisonError::into_inner).extend_from_slice(&buffer[..length]);
            }
        });
        Self { bytes, reader }
    }

    fn bytes(&self) -> MutexGuard<'_, Vec<u8>> {
        self.bytes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes()).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_past_its_deadline_is_killed_and_its_output_reported() {
        let child = Child::spawn(Command::new("sh").args(["-c", "echo begun; sleep 60"]), "it".into()).unwrap();
        assert!(poll(Duration::from_secs(10), || !child.stdout().is_empty()));
        let error = child.wait_for(Duration::from_millis(50)).unwrap_err().to_string();
        assert!(error.contains("still running after 50ms") && error.contains("begun"), "{error}");
    }
}
