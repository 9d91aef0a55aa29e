//! A test's view of a control plane.

mod accounts;
mod components;
mod kinds;
mod objects;
mod pods;

use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};

pub use components::Component;
use kube::Client;
pub use pods::refusal;
use tempfile::TempDir;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::control_plane::{Checkpoint, ControlPlane, NEED_CONTROLLERS, SERVICE};
use crate::{Output, loopback, programs};

/// Control planes that no test is using, each with the state to rewind it to.
static IDLE: Mutex<Vec<(Arc<ControlPlane>, Checkpoint)>> = Mutex::new(Vec::new());

/// Caps the pool. On a machine with many cores, waiting for a control plane is faster than starting one per test.
static LEASES: Semaphore = Semaphore::const_new(4);

/// The API server's flags, the feature gates first.
const DEVICE_FEATURES: [&str; 2] = [
    "--feature-gates=DRAConsumableCapacity=true,DRADeviceBindingConditions=true,DRADeviceTaints=true,\
     DRAExtendedResource=true,DRAPartitionableDevices=true",
    "--runtime-config=resource.k8s.io/v1alpha3=true",
];

/// A control plane that one test has to itself. It starts with Berth's account and role, and no nodes.
///
/// Methods name a namespaced object as `name`, in `default`, or as `namespace/name`.
pub struct Cluster {
    pub(crate) plane: Arc<ControlPlane>,
    client: Client,
    kinds: kinds::Kinds,
    lease: Option<(Checkpoint, SemaphorePermit<'static>)>,
}

impl Cluster {
    /// Borrows a control plane from this process's pool, wiped of all that earlier tests did.
    pub async fn lease() -> Self {
        Self::lease_with(&[]).await
    }

    /// The same, with every feature of Dynamic Resource Allocation that Berth serves. It needs Kubernetes 1.34.
    pub async fn lease_with_device_features() -> Self {
        Self::lease_with(&DEVICE_FEATURES).await
    }

    async fn lease_with(flags: &[&str]) -> Self {
        let permit = LEASES.acquire().await.expect("the semaphore is never closed");
        let is_alike =
            |(plane, _): &mut (Arc<ControlPlane>, _)| plane.feature_gates() == flags.first().copied();
        let idle = IDLE.lock().unwrap().extract_if(.., is_alike).next();
        let (mut cluster, checkpoint) = match idle {
            Some((plane, mut checkpoint)) => {
                plane.etcd.rewind(&mut checkpoint).await;
                (Self::on(plane), checkpoint)
            }
            None => {
                // One with other flags gives way, since an idle server still costs CPU.
                IDLE.lock().unwrap().pop();
                let cluster = Self::private_with(flags).await;
                let checkpoint = cluster.plane.etcd.checkpoint().await;
                (cluster, checkpoint)
            }
        };
        cluster.lease = Some((checkpoint, permit));
        cluster
    }

    /// Starts a control plane that nothing used before, and that ends with this value.
    pub async fn private() -> Self {
        Self::private_with(&[]).await
    }

    /// The same, with more flags for the API server.
    pub async fn private_with(flags: &[&str]) -> Self {
        let cluster = Self::on(Arc::new(ControlPlane::start(flags).await));
        cluster.install_account().await;
        cluster
    }

    /// A private control plane on which, as in a real cluster, a pod gets its priority from its PriorityClass.
    pub async fn with_priority_classes() -> Self {
        let plane = ControlPlane::start_at(loopback::free_address(), NEED_CONTROLLERS, &[]).await;
        let cluster = Self::on(Arc::new(plane));
        cluster.install_account().await;
        cluster
    }

    /// An empty cluster with every admission plugin, inside a network namespace that has the Service's address.
    pub(crate) async fn at_service_address() -> Self {
        Self::on(Arc::new(ControlPlane::start_at(SERVICE, "", &[]).await))
    }

    fn on(plane: Arc<ControlPlane>) -> Self {
        let client = plane.client(Some(&plane.credentials.admin));
        Self { plane, client, kinds: Default::default(), lease: None }
    }

    /// A client with every permission.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// A kubeconfig with every permission.
    pub fn kubeconfig(&self) -> &Path {
        &self.plane.admin_kubeconfig
    }

    /// The server's authority, and an administrator's certificate and key, in PEM.
    pub fn certificates(&self) -> (String, String) {
        let credentials = &self.plane.credentials;
        (std::fs::read_to_string(&credentials.authority).expect("it was written"), credentials.client.clone())
    }

    /// The administrator's certificate as X.509 version 1, in DER.
    pub fn version_1_certificate(&self) -> Vec<u8> {
        self.plane.credentials.client_version_1.clone()
    }

    /// Restarts a private control plane, and copies etcd's data meanwhile.
    pub async fn back_up(&mut self) -> TempDir {
        let backup = TempDir::new().expect("a temporary folder");
        self.restart(|etcd| replace(backup.path(), etcd)).await;
        backup
    }

    pub async fn restore(&mut self, backup: &TempDir) {
        self.restart(|etcd| replace(etcd, backup.path())).await;
    }

    pub(crate) async fn restart(&mut self, meanwhile: impl FnOnce(&Path)) {
        Arc::get_mut(&mut self.plane).expect("nothing shares the control plane").restart(meanwhile).await;
    }

    pub async fn kubectl(&self, args: &[&str]) -> Output {
        let mut command = Command::new(programs::path("kubectl"));
        command.args(args).arg("--kubeconfig").arg(self.kubeconfig());
        command.arg("--cache-dir").arg(self.plane.scratch.path("kubectl"));
        Output::of(command).await
    }
}

fn replace(folder: &Path, with: &Path) {
    std::fs::remove_dir_all(folder).expect("the folder can be removed");
    assert!(Command::new("cp").arg("-Rp").args([with, folder]).status().expect("cp starts").success());
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if let Some((checkpoint, _permit)) = self.lease.take()
            && self.plane.is_running()
        {
            IDLE.lock().unwrap().push((self.plane.clone(), checkpoint));
        }
    }
}
