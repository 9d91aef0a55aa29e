//! Admission reviews. The API server may call again with the pod as changed, and then nothing more may change.

use std::sync::RwLock;

use futures::FutureExt;
use k8s_openapi::ByteString;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Target, cluster};
use crate::{commands::Reviewer, config::Config};

pub(super) struct Reviews(Reviewer);

impl Reviews {
    pub(super) fn new() -> Self {
        let admission = Config::default().admission().expect("the defaults are valid");
        Self(Reviewer { admission: RwLock::new(admission), api: None })
    }

    fn response(&self, review: Value) -> Option<Value> {
        Some(self.0.answer(review).now_or_never().expect("no server is asked")?["response"].take())
    }
}

impl Target for Reviews {
    fn seeds(&self) -> Vec<Vec<u8>> {
        let files = [cluster::NVIDIA, cluster::ASCEND, cluster::GPUSHARE, cluster::VENDORS, cluster::RULES];
        let objects = files.into_iter().flat_map(cluster::parse).flatten();
        let review = |mut pod: Value| {
            pod["spec"]["schedulerName"] = "default-scheduler".into();
            let request = json!({"uid": "1", "operation": "CREATE", "kind": {"kind": "Pod"}, "namespace": "a", "object": pod});
            json!({"request": request}).to_string().into_bytes()
        };
        objects.filter(|object| object["kind"] == "Pod").map(review).collect()
    }

    fn run(&self, input: &[u8]) -> bool {
        let mut review: Value = serde_json::from_slice(input).unwrap_or_default();
        let Some(response) = self.response(review.clone()) else { return false };
        if let Some(patch) = response.get("patch") {
            let ByteString(patch) = ByteString::deserialize(patch).expect("a patch is base64");
            let mut patch: Value = serde_json::from_slice(&patch).expect("a patch is JSON");
            review["request"]["object"]["spec"] = patch[0]["value"].take();
            let again = self.response(review).expect("it is still a review");
            assert!(again["allowed"] == true && again["patch"].is_null(), "{again}");
        }
        response["allowed"] == true
    }
}
