//! Child processes and folders that do not outlive this process, however it ends.
//!
//! Each is watched by a shell that reads a pipe from us. The kernel closes that pipe even when we are
//! killed, and statics, which are never dropped, get cleaned up the same way.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tempfile::TempDir;

use crate::eventually;

/// A script that execs the program, and leaves a watchdog that forwards each signal named on the pipe and kills the
/// process group when the pipe closes.
const WATCHDOG: &str = r#"
    exec 3<&0 </dev/null
    { while read -r signal <&3; do kill -s "$signal" $$; done; kill -s KILL 0; } >/dev/null 2>&1 &
    exec "$@" 3<&-
"#;

/// A script that removes a folder when the pipe closes. It tries twice, because a dying server may still be writing
/// there.
const CLEANUP: &str = r#"read -r _; rm -rf "$1" || { sleep 1; rm -rf "$1"; }"#;

/// A shell in a process group of its own, so that Ctrl-C reaches us and leaves it to clean up.
fn shell(script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", script, "sh"]).stdin(Stdio::piped()).process_group(0);
    command
}

/// A temporary folder.
pub(crate) struct Scratch {
    folder: TempDir,
    cleanup: Child,
    files: AtomicUsize,
}

impl Scratch {
    pub(crate) fn new() -> Self {
        let folder = TempDir::with_prefix("berth-e2e-").expect("a temporary folder");
        let mut cleanup = shell(CLEANUP);
        cleanup.arg(folder.path()).stdout(Stdio::null()).stderr(Stdio::null());
        Self { folder, cleanup: cleanup.spawn().expect("sh starts"), files: AtomicUsize::new(0) }
    }

    /// A path that was not handed out before, ending in `name`.
    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(format!("{}-{name}", self.files.fetch_add(1, Ordering::Relaxed)))
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::write(&path, contents).expect("the temporary folder is writable");
        path
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // Waiting closes the pipe first.
        let _ = self.cleanup.wait();
    }
}

/// A running program, with its output in a file.
pub(crate) struct Process {
    name: String,
    child: Mutex<Child>,
    log: PathBuf,
}

impl Process {
    pub(crate) fn spawn(program: &Path, args: &[String], scratch: &Scratch) -> Self {
        let name = program.file_name().expect("a program has a name").display().to_string();
        let log = scratch.path(&format!("{name}.log"));
        let file = File::create(&log).expect("the temporary folder is writable");
        let mut command = shell(WATCHDOG);
        command.arg(program).args(args).stdout(file.try_clone().expect("a file descriptor")).stderr(file);
        Self { name, child: Mutex::new(command.spawn().expect("sh starts")), log }
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.lock().unwrap().id()
    }

    pub(crate) fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// Sends a signal by its name without `SIG`.
    pub(crate) fn signal(&self, signal: &str) {
        let mut child = self.child.lock().unwrap();
        writeln!(child.stdin.as_mut().expect("the pipe is open"), "{signal}").expect("the watchdog runs");
    }

    pub(crate) async fn exited(&self) -> ExitStatus {
        eventually(&format!("{} to exit", self.name), || async { self.status() }).await
    }

    pub(crate) fn assert_running(&self) {
        if let Some(status) = self.status() {
            panic!("{} ended early ({status}):\n{}", self.name, self.log());
        }
    }

    pub(crate) fn status(&self) -> Option<ExitStatus> {
        self.child.lock().unwrap().try_wait().expect("the process is our child")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Ok(child) = self.child.get_mut() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

/// The exit code and output of a finished command.
#[derive(Debug)]
pub struct Output {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub async fn of(mut command: Command) -> Self {
        let run = move || command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        let output = tokio::task::spawn_blocking(run).await.expect("the command starts");
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    /// The standard output of a command that must have succeeded.
    #[track_caller]
    pub fn success(&self) -> &str {
        assert_eq!(self.code, Some(0), "the command failed:\n{}", self.stderr);
        &self.stdout
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(self.success()).unwrap_or_else(|error| panic!("{error} in:\n{}", self.stdout))
    }
}

/// Runs a command to its end. The error has its standard error output.
pub(crate) fn run(command: &mut Command) -> Result<()> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}
