//! Service accounts, with the permissions that `manifests/` ships.

use http::Method;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::{Cluster, documents, repository};

const NAMESPACE: &str = "berth";
const TOKEN_SECONDS: u32 = 30 * 24 * 3600;

impl Cluster {
    /// The account that the shipped Deployment runs as.
    pub(crate) const ACCOUNT: &str = "berth";

    pub(super) async fn install_account(&self) {
        for kind in
            ["Namespace", "ServiceAccount", "ClusterRole", "Role", "ClusterRoleBinding", "RoleBinding"]
        {
            self.create_all(self.shipped(kind).await).await;
        }
    }

    /// Gives `account`, as passed to [`Launch::account`](crate::Launch::account), the shipped roles.
    pub async fn grant(&self, account: &str) {
        for kind in ["ClusterRoleBinding", "RoleBinding"] {
            for mut binding in self.shipped(kind).await {
                let name = binding["metadata"]["name"].as_str().expect("a binding has a name");
                binding["metadata"]["name"] = format!("{name}-{account}").into();
                binding["subjects"] =
                    json!([{"kind": "ServiceAccount", "namespace": NAMESPACE, "name": account}]);
                self.create(binding).await;
            }
        }
    }

    /// A client with the permissions, and so the API priority, that Berth has.
    pub(crate) async fn client_as_berth(&self) -> kube::Client {
        self.plane.client(Some(&self.token(Self::ACCOUNT).await))
    }

    /// A token for an account in Berth's namespace, which is created without permissions if it is missing.
    pub async fn token(&self, account: &str) -> String {
        if self.try_get("ServiceAccount", &format!("{NAMESPACE}/{account}")).await.is_none() {
            let metadata = json!({"namespace": NAMESPACE, "name": account});
            self.create(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})).await;
        }
        let path = format!("/api/v1/namespaces/{NAMESPACE}/serviceaccounts/{account}/token");
        let reply = self
            .must_request(Method::POST, &path, json!({"spec": {"expirationSeconds": TOKEN_SECONDS}}))
            .await;
        reply["status"]["token"].as_str().expect("a token").to_owned()
    }

    async fn shipped(&self, kind: &str) -> Vec<Value> {
        static MANIFESTS: OnceCell<Vec<Value>> = OnceCell::const_new();
        let render = || async {
            let folder = repository().join("manifests");
            documents(self.kubectl(&["kustomize", &folder.to_string_lossy()]).await.success())
        };
        MANIFESTS.get_or_init(render).await.iter().filter(|object| object["kind"] == kind).cloned().collect()
    }
}
