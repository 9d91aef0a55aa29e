//! The command line.

use std::{net::SocketAddr, path::PathBuf};

use berth_model::LabelSelector;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Arg, Args, CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum};
use jiff::{SignedDuration, Span, SpanRelativeTo};

/// A second scheduler for Kubernetes that shares GPUs and NPUs, and says why a pod waits.
#[derive(Parser)]
#[command(name = "berth", version)]
pub(crate) struct Cli {
    #[command(flatten)]
    pub(crate) shared: Shared,
    #[command(subcommand)]
    pub(crate) command: Command,
}

impl Cli {
    /// Parses the command line. When the program is linked as `kubectl-berth`, its help calls it `kubectl berth`.
    pub(crate) fn read() -> Self {
        let program = PathBuf::from(std::env::args_os().next().unwrap_or_default());
        let name = if program.ends_with("kubectl-berth") { "kubectl berth" } else { "berth" };
        let matches = Self::command().bin_name(name).get_matches();
        Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
    }
}

#[derive(Args)]
#[command(next_help_heading = "Shared options")]
pub(crate) struct Shared {
    /// The cluster to talk to [default: $KUBECONFIG, ~/.kube/config, the pod's own account]
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, global = true, value_name = "NAME")]
    pub(crate) context: Option<String>,
    /// A KubeSchedulerConfiguration, in YAML or JSON
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// How to print results
    #[arg(short, long, global = true, value_name = "FORMAT", default_value = "table")]
    pub(crate) output: Format,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Format {
    Table,
    Json,
    /// Only the commands that declare [`output_with_html`] offer it.
    #[value(hide = true)]
    Html,
}

/// Takes the place of the shared `--output` in a command that can write a page.
fn output_with_html() -> Arg {
    let formats =
        PossibleValuesParser::new(["table", "json", "html"]).try_map(|it| Format::from_str(&it, false));
    (Arg::new("output").short('o').long("output").value_name("FORMAT").value_parser(formats))
        .default_value("table")
        .help("How to print results; html is a page in one file")
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Schedule the pods that name us in `schedulerName`
    #[command(
        after_help = "Examples:\n  berth run\n  berth run --scheduler-name gpu --listen 0.0.0.0:9395\n  \
                            berth run --shadow"
    )]
    Run(Run),
    /// Place the unbound pods in some files, with no cluster
    #[command(after_help = "Examples:\n  berth simulate nodes.yaml job.yaml\n  \
                            berth snapshot | berth simulate - new-node.yaml job.yaml\n  \
                            berth snapshot | berth simulate - --drain gpu-7 --evict\n  \
                            berth snapshot | berth simulate - --fill job.yaml")]
    #[command(arg = output_with_html())]
    Simulate(Simulate),
    /// Say why a pod is Pending, and what would place it
    #[command(
        after_help = "Examples:\n  berth explain -n team trainer-0\n  berth explain -A -l app=trainer\n  \
                            berth explain -f job.yaml --from cluster.yaml"
    )]
    Explain(Explain),
    /// Draw what is booked on each node and card, and who holds it
    #[command(after_help = "Examples:\n  berth top\n  berth top -l pool=a100 --watch\n  \
                            berth top -o html > cluster.html\n  \
                            berth top --prometheus-address http://localhost:9090 --idle-for 8h\n  \
                            berth top --from cluster.json -o json")]
    #[command(arg = output_with_html())]
    Top(Top),
    /// Check a cluster, before or after installing Berth, and give each finding its cure
    #[command(after_help = "Examples:\n  berth doctor\n  berth doctor --scheduler-name hami-scheduler")]
    Doctor(Doctor),
    /// Print what scheduling reads of the cluster, as a List that is safe to share
    #[command(after_help = "Examples:\n  berth snapshot > cluster.json\n  \
                            berth explain --from cluster.json -n team trainer-0")]
    Snapshot,
    /// Copy each node's load from Prometheus to its annotations
    #[command(after_help = "Examples:\n  berth annotate --prometheus-address http://localhost:9090 --once")]
    Annotate(Annotate),
    /// Print a shell's completion script
    #[command(after_help = "Examples:\n  source <(berth completion bash)\n  \
                            berth completion fish > ~/.config/fish/completions/berth.fish")]
    Completion { shell: clap_complete::Shell },
    /// Serve an admission webhook that routes device pods to us
    #[command(
        after_help = "Examples:\n  berth webhook --tls-cert-file tls.crt --tls-private-key-file tls.key"
    )]
    Webhook(Webhook),
}

#[derive(Args)]
pub(crate) struct Run {
    /// A name to serve, in place of those in the configuration; repeat it for several [default: berth]
    #[arg(long, value_name = "NAME")]
    pub(crate) scheduler_name: Vec<String>,
    /// Place pods only on the nodes with these labels
    #[arg(long, value_name = "SELECTOR")]
    pub(crate) node_selector: Option<LabelSelector>,
    /// Schedule only while holding a Lease, so that several replicas can run [default: the configuration's, else false]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub(crate) leader_elect: Option<bool>,
    /// Write nothing; log where each pod that others bind would have gone, and whether their choice broke a rule
    #[arg(long)]
    pub(crate) shadow: bool,
    /// Allow serving the name `default-scheduler` or using its Lease; stop kube-scheduler first
    #[arg(long)]
    pub(crate) allow_default_scheduler: bool,
    /// Where to serve /healthz, /readyz and /metrics
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9395", value_parser = listen_address)]
    pub(crate) listen: SocketAddr,
    /// The format of the log on stderr; RUST_LOG sets its level
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub(crate) log_format: LogFormat,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

#[derive(Args)]
pub(crate) struct Simulate {
    /// Nodes, pods and workloads: files, folders, or - for standard input
    #[arg(required = true, value_name = "FILE")]
    pub(crate) files: Vec<PathBuf>,
    /// Evict pods to make room, as the scheduler would, and place their replacements
    #[arg(long)]
    pub(crate) evict: bool,
    /// First cordon this node, and place again what kubectl drain would evict; repeat it for several
    #[arg(long, value_name = "NODE")]
    pub(crate) drain: Vec<String>,
    /// Last, add copies of this pod, workload replica or gang until one does not fit
    #[arg(long, value_name = "FILE")]
    pub(crate) fill: Option<PathBuf>,
}

#[derive(Args)]
pub(crate) struct Explain {
    /// The pods to explain, or their workloads, as in job/NAME [default: the namespace's unbound pods, of any scheduler]
    #[arg(value_name = "POD")]
    pub(crate) pods: Vec<String>,
    /// The pods' namespace [default: the context's]
    #[arg(short, long, value_name = "NAME")]
    pub(crate) namespace: Option<String>,
    /// Look in every namespace
    #[arg(short = 'A', long)]
    pub(crate) all_namespaces: bool,
    /// Only pods with these labels
    #[arg(short = 'l', long, value_name = "SELECTOR", conflicts_with = "pods")]
    pub(crate) selector: Option<LabelSelector>,
    /// Explain pods or workloads that are not applied yet
    #[arg(short, long, value_name = "FILE")]
    pub(crate) filename: Vec<PathBuf>,
    /// Read the cluster from files instead of a server
    #[arg(long, value_name = "FILE")]
    pub(crate) from: Vec<PathBuf>,
    /// Also show every node's verdict, every lock, and the cards and packing costs of the best nodes
    #[arg(short, long)]
    pub(crate) verbose: bool,
}

#[derive(Args, Default)]
pub(crate) struct Top {
    /// The nodes to show [default: all]
    #[arg(value_name = "NODE")]
    pub(crate) nodes: Vec<String>,
    /// Only nodes with these labels
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    pub(crate) selector: Option<LabelSelector>,
    /// Only cards whose model or family has this in its name, such as a100
    #[arg(long, value_name = "NAME")]
    pub(crate) model: Option<String>,
    /// Show the summary, and no nodes
    #[arg(long)]
    pub(crate) summary: bool,
    /// Only this namespace's holders, pending pods and quotas
    #[arg(short, long, value_name = "NAME")]
    pub(crate) namespace: Option<String>,
    /// Those of every namespace, as is the default
    #[arg(short = 'A', long)]
    pub(crate) all_namespaces: bool,
    /// Draw again whenever something changes
    #[arg(short, long, conflicts_with = "from")]
    pub(crate) watch: bool,
    /// Read the cluster from files instead of a server
    #[arg(long, value_name = "FILE")]
    pub(crate) from: Vec<PathBuf>,
    /// Also show each card's measured load and the idle holders, from the Prometheus that scrapes the cards' exporter
    #[arg(long, value_name = "URL")]
    pub(crate) prometheus_address: Option<String>,
    /// How long a holder must have been idle to be listed
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = window, requires = "prometheus_address")]
    pub(crate) idle_for: SignedDuration,
    #[command(flatten)]
    pub(crate) prometheus: PrometheusAccess,
}

#[derive(Args)]
pub(crate) struct Doctor {
    /// A name that Berth serves, or is to serve; repeat it for several [default: the deployed ones, else berth]
    #[arg(long, value_name = "NAME")]
    pub(crate) scheduler_name: Vec<String>,
    /// Where to try a dry run of a device pod, to see what webhooks make of it [default: the context's]
    #[arg(short, long, value_name = "NAME")]
    pub(crate) namespace: Option<String>,
}

#[derive(Args)]
pub(crate) struct Webhook {
    /// The serving certificate, in PEM; a renewed one is taken up at once
    #[arg(long, value_name = "FILE")]
    pub(crate) tls_cert_file: PathBuf,
    /// Its private key, in PEM
    #[arg(long, value_name = "FILE")]
    pub(crate) tls_private_key_file: PathBuf,
    /// A name that Berth serves; pods are routed to the first [default: the configuration's, else berth]
    #[arg(long, value_name = "NAME")]
    pub(crate) scheduler_name: Vec<String>,
    /// Where to serve /mutate and /healthz, over HTTPS
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9443", value_parser = listen_address)]
    pub(crate) listen: SocketAddr,
    /// The format of the log on stderr; RUST_LOG sets its level
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub(crate) log_format: LogFormat,
}

#[derive(Args)]
pub(crate) struct Annotate {
    /// The Prometheus that scrapes node-exporter
    #[arg(long, value_name = "URL")]
    pub(crate) prometheus_address: String,
    #[command(flatten)]
    pub(crate) prometheus: PrometheusAccess,
    /// Also write each card's load, so that slices keep off busy cards
    #[arg(long)]
    pub(crate) card_load: bool,
    /// A DynamicSchedulerPolicy [default: /etc/kubernetes/policy.yaml if it exists, else crane's shipped policy]
    #[arg(long, value_name = "FILE")]
    pub(crate) policy_config_path: Option<PathBuf>,
    /// The zone of the stamps [default: $TZ, else Asia/Shanghai, as crane expects]
    #[arg(long, value_name = "NAME")]
    pub(crate) time_zone: Option<String>,
    /// Write every metric once, and exit
    #[arg(long)]
    pub(crate) once: bool,
    /// The format of the log on stderr; RUST_LOG sets its level
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub(crate) log_format: LogFormat,
}

#[derive(Args, Default)]
#[group(requires = "prometheus_address")]
pub(crate) struct PrometheusAccess {
    /// The certificates to trust for Prometheus, in PEM [default: the system's]
    #[arg(long, value_name = "FILE")]
    pub(crate) prometheus_ca_file: Option<PathBuf>,
    /// A bearer token for Prometheus
    #[arg(long, value_name = "FILE", conflicts_with = "prometheus_username")]
    pub(crate) prometheus_token_file: Option<PathBuf>,
    /// The user for basic authentication
    #[arg(long, value_name = "NAME", requires = "prometheus_password_file")]
    pub(crate) prometheus_username: Option<String>,
    /// That user's password
    #[arg(long, value_name = "FILE", requires = "prometheus_username")]
    pub(crate) prometheus_password_file: Option<PathBuf>,
}

/// Parses a duration such as `90m`, `1h30m` or `7d`.
fn window(text: &str) -> Result<SignedDuration, String> {
    let duration = text.parse().and_then(|span: Span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    (duration.ok().filter(|it| (1..=365 * 86_400).contains(&it.as_secs())))
        .ok_or_else(|| "expected a duration from 1s to 365d, such as 30m, 1h or 7d".into())
}

/// Parses an address and a port. It also accepts `:9395` and `localhost:9395`, as Go programs do.
fn listen_address(text: &str) -> Result<SocketAddr, String> {
    let address = match text.rsplit_once(':') {
        Some(("", port)) => format!("[::]:{port}"),
        Some(("localhost", port)) => format!("127.0.0.1:{port}"),
        _ => text.to_owned(),
    };
    address.parse().map_err(|_| "expected an address and a port, such as 127.0.0.1:9395".into())
}
