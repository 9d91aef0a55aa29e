//! Instant queries over Prometheus's HTTP API.

use std::{collections::BTreeMap, fs, path::Path, time::Duration};

use berth_kube::{Access, Remote};
use berth_model::Text;
use http::StatusCode;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;

use crate::cli::PrometheusAccess;

/// Long because a day's peak over a large cluster's raw series is slow to compute.
const DEADLINE: Duration = Duration::from_secs(60);
const LARGEST_REPLY: usize = 64 << 20;

pub(crate) struct Prometheus {
    remote: Remote,
    /// The time to ask about. `None` is the server's present.
    pub(crate) time: Option<Timestamp>,
}

pub(crate) struct Sample {
    pub(crate) labels: BTreeMap<Text, Text>,
    pub(crate) value: f64,
}

#[derive(Deserialize)]
#[serde(tag = "status", rename_all = "lowercase")]
enum Reply {
    Success { data: Vector, warnings: Option<Vec<String>> },
    Error { error: String },
}

#[derive(Deserialize)]
struct Vector {
    result: Vec<Element>,
}

#[derive(Deserialize)]
struct Element {
    metric: BTreeMap<Text, Text>,
    value: (f64, String),
}

impl Prometheus {
    /// Reads the credentials and builds a client. It makes no request.
    pub(crate) fn new(address: &str, args: &PrometheusAccess) -> Result<Self, String> {
        let mut access = Access::default();
        if let Some(path) = &args.prometheus_ca_file {
            if !read(path)?.contains("-----BEGIN CERTIFICATE-----") {
                return Err(format!("{}: found no PEM certificate", path.display()));
            }
            access.cluster.insert("certificate-authority".into(), json!(path.to_string_lossy()));
        }
        if let Some(path) = &args.prometheus_token_file {
            let token = read(path)?;
            if !token.trim().bytes().all(|byte| byte.is_ascii_graphic()) {
                return Err(format!("{}: a token is one word of printable ASCII", path.display()));
            }
            access.user.insert("token".into(), json!(token.trim()));
        }
        if let (Some(username), Some(path)) = (&args.prometheus_username, &args.prometheus_password_file) {
            access.user.insert("username".into(), json!(username));
            access.user.insert("password".into(), json!(read(path)?.trim_end_matches(['\r', '\n'])));
        }
        let remote = Remote::new(address, access, DEADLINE, LARGEST_REPLY);
        remote
            .map(|remote| Self { remote, time: None })
            .map_err(|cause| format!("--prometheus-address: {cause}"))
    }

    pub(crate) async fn query(&self, query: String) -> Result<Vec<Sample>, String> {
        let pairs = [("query", query)].into_iter().chain(self.time.map(|time| ("time", time.to_string())));
        let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
        let reply = self.remote.post("/api/v1/query", "application/x-www-form-urlencoded", form).await;
        let (status, body) = reply.map_err(|cause| format!("cannot reach Prometheus: {cause}"))?;
        decode(status, &body)
    }
}

/// Decodes a reply. A body that is not Prometheus's own is never quoted, since a proxy's error page may repeat our
/// credentials.
fn decode(status: StatusCode, body: &[u8]) -> Result<Vec<Sample>, String> {
    match serde_json::from_slice(body) {
        Ok(Reply::Success { data, warnings }) => {
            // A warning means that data may be missing, so a busy node could look idle. Some releases of Prometheus
            // also list their hints about a query's style there.
            if let Some(warning) = warnings.iter().flatten().find(|it| !it.starts_with("PromQL info:")) {
                return Err(format!("Prometheus warns that its answer may be incomplete: {warning:.300}"));
            }
            let sample =
                |Element { metric, value }| Some(Sample { labels: metric, value: value.1.parse().ok()? });
            Ok(data.result.into_iter().filter_map(sample).collect())
        }
        _ if [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN].contains(&status) => {
            Err(format!("Prometheus wants other credentials (HTTP {status})"))
        }
        Ok(Reply::Error { error }) => Err(format!("Prometheus refused the query: {error:.300}")),
        Err(_) => Err(format!("the reply is not that of a Prometheus (HTTP {status})")),
    }
}

fn read(path: &Path) -> Result<String, String> {
    match fs::read_to_string(path) {
        Ok(text) if text.trim().is_empty() => Err(format!("{}: the file is empty", path.display())),
        Ok(text) => Ok(text.trim_start_matches('\u{feff}').into()),
        Err(error) => Err(format!("{}: {error}", path.display())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_with_a_warning_is_not_used() {
        let answer = |warnings| {
            let reply = json!({"status": "success", "data": {"result": []}, "warnings": warnings});
            decode(StatusCode::OK, reply.to_string().as_bytes()).err()
        };
        assert_eq!(
            answer(json!(["store a is down"])).unwrap(),
            "Prometheus warns that its answer may be incomplete: store a is down"
        );
        for harmless in [json!(null), json!([]), json!(["PromQL info: metric might not be a counter"])] {
            assert_eq!(answer(harmless), None);
        }
    }

    #[test]
    fn only_prometheuss_own_errors_are_quoted() {
        let cause = |status, body: &str| decode(status, body.as_bytes()).err().unwrap();
        assert_eq!(
            cause(StatusCode::UNPROCESSABLE_ENTITY, r#"{"status": "error", "error": "too many samples"}"#),
            "Prometheus refused the query: too many samples"
        );
        assert_eq!(
            cause(StatusCode::BAD_GATEWAY, "<p>Authorization: Bearer secret</p>"),
            "the reply is not that of a Prometheus (HTTP 502 Bad Gateway)"
        );
    }
}
