//! Reading and writing objects of any kind, as JSON.

use futures::{StreamExt, stream};
use http::header::CONTENT_TYPE;
use http::{Method, Request};
use serde_json::{Value, json};

use super::kinds::Kind;
use crate::{Cluster, eventually};

/// How many objects are created at once: enough to keep the API server busy.
const CREATES_IN_FLIGHT: usize = 16;

impl Cluster {
    /// Creates an object, and returns it as stored.
    pub async fn create(&self, object: impl Into<Value>) -> Value {
        let object = object.into();
        let kind = object["kind"].as_str().unwrap_or_else(|| panic!("{object} has no kind"));
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or("default");
        let path = self.kind(object["apiVersion"].as_str(), kind).await.collection(Some(namespace));
        self.must_request(Method::POST, &path, object).await
    }

    /// Creates many objects at once, in no particular order.
    pub async fn create_all(&self, objects: impl IntoIterator<Item = impl Into<Value>>) {
        let create = |object| async { drop(self.create(object).await) };
        stream::iter(objects).for_each_concurrent(CREATES_IN_FLIGHT, create).await;
    }

    /// Reads an object that must exist: `cluster.get("Pod", "a")`.
    pub async fn get(&self, kind: &str, name: &str) -> Value {
        self.try_get(kind, name).await.unwrap_or_else(|| panic!("there is no {kind} {name}"))
    }

    pub async fn try_get(&self, kind: &str, name: &str) -> Option<Value> {
        match self.request(Method::GET, &self.path(kind, name).await, Value::Null).await {
            Ok(object) => Some(object),
            Err(kube::Error::Api(status)) if status.code == 404 => None,
            Err(error) => panic!("cannot get {kind} {name}: {error}"),
        }
    }

    /// Every object of a kind, in all namespaces.
    pub async fn list(&self, kind: &str) -> Vec<Value> {
        self.items(&self.kind(None, kind).await.collection(None)).await
    }

    /// Applies a JSON merge patch.
    pub async fn patch(&self, kind: &str, name: &str, patch: Value) -> Value {
        self.must_request(Method::PATCH, &self.path(kind, name).await, patch).await
    }

    /// Applies a JSON merge patch, such as `{"status": {"phase": "Succeeded"}}`, to the status subresource.
    pub async fn patch_status(&self, kind: &str, name: &str, patch: Value) -> Value {
        self.must_request(Method::PATCH, &format!("{}/status", self.path(kind, name).await), patch).await
    }

    /// Deletes with no grace period, since there is no kubelet to finish a graceful deletion.
    pub async fn delete(&self, kind: &str, name: &str) {
        self.must_request(Method::DELETE, &self.path(kind, name).await, json!({"gracePeriodSeconds": 0}))
            .await;
    }

    /// Sends any request as the administrator. A null `body` is none, and a patch is a merge patch.
    pub async fn request(&self, method: Method, path: &str, body: Value) -> kube::Result<Value> {
        let media = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request = Request::builder().method(method).uri(path).header(CONTENT_TYPE, media).body(body);
        self.client.request(request.map_err(kube::Error::HttpError)?).await
    }

    /// A request that must succeed.
    pub(super) async fn must_request(&self, method: Method, path: &str, body: Value) -> Value {
        self.request(method.clone(), path, body)
            .await
            .unwrap_or_else(|error| panic!("{method} {path}: {error}"))
    }

    pub(super) async fn items(&self, path: &str) -> Vec<Value> {
        let mut list = self.must_request(Method::GET, path, Value::Null).await;
        serde_json::from_value(list["items"].take()).expect("a list has items")
    }

    /// Where the API serves an object.
    pub async fn path(&self, kind: &str, name: &str) -> String {
        let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
        format!("{}/{name}", self.kind(None, kind).await.collection(Some(namespace)))
    }

    async fn kind(&self, api_version: Option<&str>, name: &str) -> Kind {
        let key = (api_version.map(String::from), name.to_owned());
        let mut kinds = self.kinds.lock().await;
        if !kinds.contains_key(&key) {
            // A custom kind is served a moment after its definition is created.
            let what = format!("the kind {name} to be served");
            kinds.insert(key.clone(), eventually(&what, || self.discover(api_version, name)).await);
        }
        kinds[&key].clone()
    }

    /// With no API version, looks in the core group and then in each other group's preferred version.
    async fn discover(&self, api_version: Option<&str>, name: &str) -> Option<Kind> {
        let found = self.discover_in(api_version.unwrap_or("v1"), name).await;
        if found.is_some() || api_version.is_some() {
            return found;
        }
        for group in self.client.list_api_groups().await.ok()?.groups {
            if let Some(kind) = self.discover_in(&group.preferred_version?.group_version, name).await {
                return Some(kind);
            }
        }
        None
    }

    async fn discover_in(&self, api_version: &str, name: &str) -> Option<Kind> {
        let (root, list) = match api_version {
            "v1" => ("/api", self.client.list_core_api_resources(api_version).await),
            _ => ("/apis", self.client.list_api_group_resources(api_version).await),
        };
        let resource =
            list.ok()?.resources.into_iter().find(|it| it.kind == name && !it.name.contains('/'))?;
        Some(Kind {
            root: format!("{root}/{api_version}"),
            plural: resource.name,
            namespaced: resource.namespaced,
        })
    }
}
