//! A real Prometheus and node-exporter on loopback, unpacked from Debian's packages on first use.

use std::env;
use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use http::Method;
use serde_json::{Value, json};

use super::{cache, install_once, unpack_debian};
use crate::process::{Process, Scratch};
use crate::{eventually, loopback};

/// The folder that the servers work in. It must outlive them.
pub struct Monitoring {
    programs: PathBuf,
    scratch: Scratch,
}

/// Dropping it kills the server.
pub struct Server {
    pub address: SocketAddr,
    process: Process,
}

impl Server {
    /// Asks a Prometheus without TLS for an expression's present series, each with a `metric` and a `value`.
    pub async fn query(&self, expression: &str) -> Result<Vec<Value>> {
        let query: String = form_urlencoded::byte_serialize(expression.as_bytes()).collect();
        let path = format!("/api/v1/query?query={query}");
        let (status, reply) = loopback::fetch(Method::GET, self.address, &path, String::new()).await?;
        ensure!(status == 200, "{status} {reply}");
        Ok(serde_json::from_value(serde_json::from_str::<Value>(&reply)?["data"]["result"].take())?)
    }
}

impl Monitoring {
    pub fn install() -> Self {
        let programs = folder().unwrap_or_else(|error| {
            panic!(
                "cannot install Prometheus: {error:#}\nRun `apt-get update`, or set BERTH_E2E_PROMETHEUS to a \
                 folder that holds prometheus, promtool and node_exporter."
            )
        });
        Self { programs, scratch: Scratch::new() }
    }

    /// Writes a temporary file, and returns its path.
    pub fn file(&self, name: &str, contents: &str) -> String {
        self.scratch.write(name, contents).display().to_string()
    }

    /// Exports only these collectors, such as `cpu`.
    pub async fn exporter(&self, collectors: &[&str], flags: &[String]) -> Server {
        let mut args = vec!["--collector.disable-defaults".to_owned()];
        args.extend(collectors.iter().map(|name| format!("--collector.{name}")));
        self.serve("node_exporter", [&args, flags].concat()).await
    }

    /// Scrapes and evaluates `rules` five times a second. `web` is Prometheus's TLS and user configuration.
    pub async fn prometheus(&self, targets: &[SocketAddr], rules: Value, web: Value) -> Server {
        let rules =
            self.file("rules.json", &json!({"groups": [{"name": "all", "rules": rules}]}).to_string());
        let config = json!({
            "global": {"scrape_interval": "200ms", "evaluation_interval": "200ms"},
            "rule_files": [rules],
            "scrape_configs": [{"job_name": "nodes", "honor_labels": true, "static_configs": [{"targets": targets}]}],
        });
        let args = vec![
            format!("--config.file={}", self.file("prometheus.json", &config.to_string())),
            format!("--web.config.file={}", self.file("web.json", &web.to_string())),
            format!("--storage.tsdb.path={}", self.scratch.path("data").display()),
        ];
        self.serve("prometheus", args).await
    }

    /// Runs `berth` with exactly these arguments.
    pub async fn daemon(&self, args: &[String]) -> Daemon {
        Daemon(Process::spawn(&crate::binary::path().await, args, &self.scratch))
    }

    async fn serve(&self, program: &str, mut args: Vec<String>) -> Server {
        let address = loopback::free_address();
        args.push(format!("--web.listen-address={address}"));
        let server =
            Server { address, process: Process::spawn(&self.programs.join(program), &args, &self.scratch) };
        eventually(&format!("{program} to listen"), || async {
            server.process.assert_running();
            TcpStream::connect(address).map(drop)
        })
        .await;
        server
    }
}

/// A `berth` command that keeps running and serves no endpoint. Dropping it kills it.
pub struct Daemon(Process);

impl Daemon {
    pub fn log(&self) -> String {
        self.0.log()
    }

    /// Sends SIGTERM, and returns the exit code.
    pub async fn terminate(&self) -> Option<i32> {
        self.0.signal("TERM");
        self.0.exited().await.code()
    }
}

pub(super) fn folder() -> Result<PathBuf> {
    env::var_os("BERTH_E2E_PROMETHEUS").map_or_else(unpack, |folder| Ok(folder.into()))
}

/// Unpacks Debian's packages, since conda-forge has no node-exporter or promtool.
fn unpack() -> Result<PathBuf> {
    let prefix = cache()?.join("monitoring");
    install_once(&prefix, || {
        eprintln!("Unpacking Prometheus and node-exporter into {}", prefix.display());
        fs::create_dir(&prefix)?;
        let staging = tempfile::tempdir_in(&prefix)?;
        // Before Debian 13, promtool has no package of its own and is in Prometheus's.
        let download = "apt-get download promtool; apt-get download prometheus prometheus-node-exporter";
        unpack_debian(download, staging.path())?;
        for (packaged, name) in [
            ("prometheus", "prometheus"),
            ("promtool", "promtool"),
            ("prometheus-node-exporter", "node_exporter"),
        ] {
            fs::rename(staging.path().join("usr/bin").join(packaged), prefix.join(name))?;
        }
        Ok(())
    })?;
    Ok(prefix)
}
