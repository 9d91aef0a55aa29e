//! Turning the manifests and the chart into objects.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use berth_e2e::programs::{self, Tool};
use berth_e2e::{Cluster, Output, documents, repository};
use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir};

/// Each folder in `manifests/components`, and the key of the chart's values that does the same.
pub(crate) const COMPONENTS: &[(&str, &str)] = &[
    ("annotator", "annotator"),
    ("high-availability", "highAvailability"),
    ("monitoring", "monitoring"),
    ("webhook", "webhook"),
];

pub(crate) fn chart() -> String {
    repository().join("manifests/chart").display().to_string()
}

/// A user's own kustomization, beside a checkout named `berth`.
pub(crate) struct Overlay(TempDir);

impl Overlay {
    pub(crate) fn new(kustomization: &str) -> Self {
        let overlay = Self(TempDir::new().unwrap());
        std::os::unix::fs::symlink(repository(), overlay.0.path().join("berth")).unwrap();
        fs::create_dir(overlay.path()).unwrap();
        overlay.file("kustomization.yaml", kustomization)
    }

    pub(crate) fn with(components: &[(&str, &str)]) -> Self {
        let components: Vec<_> =
            components.iter().map(|(folder, _)| format!("../berth/manifests/components/{folder}")).collect();
        Self::new(&json!({"resources": ["../berth/manifests"], "components": components}).to_string())
    }

    pub(crate) fn file(self, name: &str, contents: &str) -> Self {
        fs::write(Path::new(&self.path()).join(name), contents).unwrap();
        self
    }

    pub(crate) fn path(&self) -> String {
        self.0.path().join("overlay").display().to_string()
    }

    pub(crate) async fn objects(&self) -> Vec<Value> {
        documents(programs::output(&programs::path("kubectl"), &["kustomize", &self.path()]).await.success())
    }
}

/// The flags that turn these components on.
pub(crate) fn switches(components: &[(&str, &str)]) -> Vec<String> {
    let enabled = components.iter().map(|(_, key)| format!("--set={key}.enabled=true"));
    // kustomize cannot make a certificate.
    enabled.chain(["--set=webhook.certManager=true".into()]).collect()
}

/// Runs a command of Helm's on the release `berth`, in the namespace `berth`.
pub(crate) async fn helm(kubeconfig: &Path, command: &str, args: &[String]) -> Output {
    let kubeconfig = format!("--kubeconfig={}", kubeconfig.display());
    let fixed = [command, "berth", "--namespace=berth", &kubeconfig];
    Tool::Helm.run(&fixed.into_iter().chain(args.iter().map(String::as_str)).collect::<Vec<_>>()).await
}

pub(crate) async fn template(flags: &[String]) -> Output {
    helm(Path::new("/dev/null"), "template", &[&[chart()], flags].concat()).await
}

/// A values file. Helm reads numbers in it as floats, unlike those of `--set`.
pub(crate) struct Values(NamedTempFile);

impl Values {
    pub(crate) fn new(yaml: impl ToString) -> Self {
        let file = NamedTempFile::new().unwrap();
        fs::write(&file, yaml.to_string()).unwrap();
        Self(file)
    }

    pub(crate) fn flag(&self) -> String {
        format!("--values={}", self.0.path().display())
    }

    /// The chart's objects, by title.
    pub(crate) async fn objects(&self) -> BTreeMap<String, Value> {
        let objects = documents(template(&[self.flag()]).await.success());
        objects.into_iter().map(|object| (title(&object), object)).collect()
    }
}

/// Deletes the account and the roles that the harness installed, so that Helm can create them. The namespace stays.
pub(crate) async fn remove_shipped_roles(cluster: &Cluster) {
    let roles = repository().join("manifests/rbac.yaml");
    cluster.kubectl(&["delete", "-f", roles.to_str().unwrap()]).await.success();
}

/// Such as `Deployment berth/berth`.
pub(crate) fn title(object: &Value) -> String {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let metadata = &object["metadata"];
    format!("{} {}/{}", text(&object["kind"]), text(&metadata["namespace"]), text(&metadata["name"]))
}
