use std::path::PathBuf;
use std::process::ExitCode;

use berth_e2e::{demo, measure, real_node};
use clap::Parser;

/// Berth's demo and benchmarks, on a real control plane on loopback.
#[derive(Parser)]
enum Command {
    /// Schedule a few pods onto a few nodes, and show where each went or why it waits.
    Demo {
        /// Keep the cluster and Berth running until Ctrl-C, and print a kubeconfig.
        #[arg(long)]
        keep: bool,
        /// Where to write the page that shows the cluster.
        #[arg(long, default_value = "target/demo.html")]
        page: PathBuf,
    },
    /// Run a benchmark.
    #[command(subcommand)]
    Measure(measure::Benchmark),
    /// Install the manifests on a real kubelet, and run pods with devices there. Needs root.
    RealNode(real_node::RealNodeRun),
}

#[tokio::main]
async fn main() -> ExitCode {
    // kube's own diagnostics, for whoever sets RUST_LOG.
    let filter =
        tracing_subscriber::EnvFilter::builder().parse_lossy(std::env::var("RUST_LOG").unwrap_or_default());
    tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).init();
    match Command::parse() {
        Command::Demo { keep, page } => demo::run(keep, &page).await,
        Command::Measure(benchmark) => benchmark.run().await,
        Command::RealNode(trial) => return trial.run().await,
    }
    ExitCode::SUCCESS
}
