//! Runs the real `berth` binary against a cluster.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use http::Method;
use serde_json::{Value, json};

use crate::process::Process;
use crate::{Cluster, Component, Output, Proxy, binary, eventually, loopback};

impl Cluster {
    pub fn berth(&self) -> Launch<'_> {
        Launch {
            cluster: self,
            program: None,
            args: Vec::new(),
            account: None,
            access: Value::Null,
            server: self.plane.url(),
        }
    }
}

/// How to run `berth`: as the scheduler, with [`start`](Self::start), or once, with [`output`](Self::output).
#[derive(Clone)]
#[must_use]
pub struct Launch<'a> {
    cluster: &'a Cluster,
    program: Option<PathBuf>,
    args: Vec<String>,
    account: Option<String>,
    server: String,
    access: Value,
}

impl Launch<'_> {
    /// Runs another build than this checkout's.
    pub fn program(self, program: &Path) -> Self {
        Self { program: Some(program.into()), ..self }
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Passes a configuration file with this text.
    pub fn config(self, yaml: &str) -> Self {
        let file = self.cluster.plane.scratch.write("config.yaml", yaml);
        self.args([format!("--config={}", file.display())])
    }

    /// Passes a configuration file with these keys, besides its kind and version.
    pub fn settings(self, mut keys: Value) -> Self {
        keys["apiVersion"] = "kubescheduler.config.k8s.io/v1".into();
        keys["kind"] = "KubeSchedulerConfiguration".into();
        self.config(&keys.to_string())
    }

    /// Gives one plugin of the only profile these arguments.
    pub fn plugin(self, name: &str, args: Value) -> Self {
        self.settings(json!({"profiles": [{"pluginConfig": [{"name": name, "args": args}]}]}))
    }

    /// Runs as this service account. Any but `berth` has no permissions until [`Cluster::grant`].
    pub fn account(mut self, name: &str) -> Self {
        self.account = Some(name.to_owned());
        self
    }

    /// Merges `user` and `cluster` into those of its kubeconfig.
    pub fn access(self, access: Value) -> Self {
        Self { access, ..self }
    }

    pub fn through(mut self, proxy: &Proxy) -> Self {
        self.server = proxy.url();
        self
    }

    /// Starts `berth run`, by default as the shipped account, and waits until it is ready.
    pub async fn start(self) -> Berth {
        let berth = self.spawn().await;
        berth.ready().await;
        berth
    }

    /// Starts `berth run`, and waits only until it serves its endpoints.
    pub async fn spawn(self) -> Berth {
        let program = self.binary().await;
        let address = loopback::free_address();
        let token = self.cluster.token(self.account.as_deref().unwrap_or(Cluster::ACCOUNT)).await;
        let args = self.command_line(&["run", &format!("--listen={address}")], &token);
        let berth = Berth { process: Process::spawn(&program, &args, &self.cluster.plane.scratch), address };
        berth.until_ok("/healthz").await;
        berth
    }

    /// Runs a command such as `["explain", "a"]` to its end, by default as the administrator.
    pub async fn output(self, command: &[&str]) -> Output {
        let mut berth = Command::new(self.binary().await);
        berth.args(self.command_line(command, &self.token_or_admin().await));
        Output::of(berth).await
    }

    /// Starts a command that keeps running, such as `["top", "--watch"]`.
    pub async fn background(self, command: &[&str]) -> Component {
        let args = self.command_line(command, &self.token_or_admin().await);
        Component(Process::spawn(&self.binary().await, &args, &self.cluster.plane.scratch))
    }

    async fn binary(&self) -> PathBuf {
        match &self.program {
            Some(program) => program.clone(),
            None => binary::path().await,
        }
    }

    async fn token_or_admin(&self) -> String {
        match &self.account {
            Some(account) => self.cluster.token(account).await,
            None => self.cluster.plane.credentials.admin.clone(),
        }
    }

    fn command_line(&self, command: &[&str], token: &str) -> Vec<String> {
        let kubeconfig = format!(
            "--kubeconfig={}",
            self.cluster.plane.kubeconfig(&self.server, token, &self.access).display()
        );
        command.iter().map(|&word| word.to_owned()).chain([kubeconfig]).chain(self.args.clone()).collect()
    }
}

/// A running scheduler. Dropping it kills it, and prints its log if the test is failing.
#[must_use = "dropping it kills the scheduler"]
pub struct Berth {
    pub(crate) process: Process,
    address: SocketAddr,
}

impl Berth {
    /// Where it serves its endpoints.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The status and body of one of its endpoints.
    pub async fn get(&self, path: &str) -> (u16, String) {
        self.try_get(path).await.unwrap_or_else(|error| panic!("GET {path}: {error:#}"))
    }

    /// Waits until `/readyz` answers 200.
    pub async fn ready(&self) {
        self.until_ok("/readyz").await;
    }

    /// The sum of the series that match `name` or `name{label="value",..}`, or `None` if none does.
    /// Labels may come in any order, and those left out match anything.
    pub async fn metric(&self, selector: &str) -> Option<f64> {
        let (name, labels) = name_and_labels(selector);
        let (_, exposition) = self.get("/metrics").await;
        let samples = exposition.lines().filter_map(|line| line.rsplit_once(' '));
        samples
            .filter(|(series, _)| {
                let series = name_and_labels(series);
                series.0 == name && labels.iter().all(|label| series.1.contains(label))
            })
            .map(|(_, value)| value.parse::<f64>().expect("a sample is a number"))
            .reduce(|sum, value| sum + value)
    }

    /// Waits until [`metric`](Self::metric) gives this value. A series that is absent counts as 0.
    pub async fn shows(&self, selector: &str, value: f64) {
        eventually(&format!("{selector} to be {value}"), || async {
            let seen = self.metric(selector).await.unwrap_or(0.0);
            if seen == value { Ok(()) } else { Err(seen) }
        })
        .await;
    }

    /// Waits until `/readyz` answers 503 with this text.
    pub async fn unready(&self, text: &str) {
        eventually(&format!("/readyz to say {text:?}"), || async {
            let (status, body) = self.get("/readyz").await;
            if status == 503 && body.contains(text) { Ok(()) } else { Err(format!("{status} {body}")) }
        })
        .await;
    }

    /// Waits until its log holds this text.
    pub async fn logs(&self, text: &str) {
        eventually(&format!("the log to say {text:?}"), || async { self.log().contains(text) }).await;
    }

    /// All that it has written to stdout and stderr.
    pub fn log(&self) -> String {
        self.process.log()
    }

    /// Sends SIGTERM now. The future waits for the exit, so a test can act in between.
    pub fn terminate(&self) -> impl Future<Output = ExitStatus> {
        self.process.signal("TERM");
        self.process.exited()
    }

    /// Sends a signal by its name without `SIG`.
    pub fn signal(&self, name: &str) {
        self.process.signal(name);
    }

    /// Sends SIGKILL, and waits until it is gone.
    pub async fn kill(&self) {
        self.process.signal("KILL");
        self.process.exited().await;
    }

    async fn try_get(&self, path: &str) -> anyhow::Result<(u16, String)> {
        loopback::fetch(Method::GET, self.address, path, String::new()).await
    }

    async fn until_ok(&self, path: &str) {
        eventually(&format!("berth's {path} to answer 200"), || async {
            self.process.assert_running();
            let (status, body) = self.try_get(path).await?;
            anyhow::ensure!(status == 200, "{status} {body}");
            Ok(())
        })
        .await;
    }
}

impl Drop for Berth {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("---- berth's log ----\n{}", self.log());
        }
    }
}

fn name_and_labels(series: &str) -> (&str, Vec<&str>) {
    let (name, labels) = series.split_once('{').unwrap_or((series, ""));
    (name, labels.trim_end_matches('}').split(',').map(str::trim).filter(|label| !label.is_empty()).collect())
}
