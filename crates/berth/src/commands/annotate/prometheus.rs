//! Instant queries over Prometheus's HTTP API.

use std::{fs, path::Path, time::Duration};

use berth_kube::{Access, Remote};
use http::StatusCode;
use serde::Deserialize;
use serde_json::json;

use super::instances::Samples;
use crate::cli::Annotate;

/// Long because a day's peak over a large cluster's raw series is slow to compute.
const DEADLINE: Duration = Duration::from_secs(60);
const LARGEST_REPLY: usize = 16 << 20;

pub(super) struct Prometheus(Remote);

#[derive(Deserialize)]
#[serde(tag = "status", rename_all = "lowercase")]
enum Reply {
    Success { data: Vector, warnings: Option<Vec<String>> },
    Error { error: String },
}

#[derive(Deserialize)]
struct Vector {
    result: Vec<Sample>,
}

#[derive(Deserialize)]
struct Sample {
    metric: SampleLabels,
    value: (f64, String),
}

#[derive(Deserialize)]
struct SampleLabels {
    #[serde(default)]
    instance: String,
}

impl Prometheus {
    /// Reads the credentials and builds a client. It makes no request.
    pub(super) fn new(args: &Annotate) -> Result<Self, String> {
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
        let remote = Remote::new(&args.prometheus_address, access, DEADLINE, LARGEST_REPLY);
        remote.map(Self).map_err(|cause| format!("--prometheus-address: {cause}"))
    }

    pub(super) async fn query(&self, query: String) -> Result<Samples, String> {
        let form = form_urlencoded::Serializer::new(String::new()).append_pair("query", &query).finish();
        let reply = self.0.post("/api/v1/query", "application/x-www-form-urlencoded", form).await;
        let (status, body) = reply.map_err(|cause| format!("cannot reach Prometheus: {cause}"))?;
        decode(status, &body)
    }
}

/// Decodes a reply. A body that is not Prometheus's own is never quoted, since a proxy's error page may repeat our
/// credentials.
fn decode(status: StatusCode, body: &[u8]) -> Result<Samples, String> {
    match serde_json::from_slice(body) {
        Ok(Reply::Success { data, warnings }) => {
            // A warning means that data may be missing, so a busy node could look idle. Some releases of Prometheus
            // also list their hints about a query's style there.
            if let Some(warning) = warnings.iter().flatten().find(|it| !it.starts_with("PromQL info:")) {
                return Err(format!("Prometheus warns that its answer may be incomplete: {warning:.300}"));
            }
            let sample = |Sample { metric, value }| Some((metric.instance, value.1.parse().ok()?));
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
