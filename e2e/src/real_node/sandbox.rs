//! A sandbox that keeps a kubelet from changing the machine. Otherwise it sets kernel parameters, and takes over
//! every cgroup hierarchy and `/var/lib/kubelet`.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;

use crate::{control_plane, eventually};

pub(super) const NODE_ADDRESS: &str = "10.200.0.1";

/// A script that joins the cgroups listed before `--`, and execs the command after it.
const JOIN: &str =
    r#"until [ "$1" = -- ]; do echo $$ > "$1/cgroup.procs" || exit; shift; done; shift; exec "$@""#;

/// Includes a PID namespace, so that containers, which outlive containerd, end with the sandbox.
const UNSHARE: &str = "unshare --net --mount --pid --cgroup --uts --ipc --kill-child --mount-proc";

/// Kernel parameters that no namespace isolates. The kubelet writes them unless it reads these values.
const KERNEL_PARAMETERS: [(&str, &str); 6] = [
    ("vm/overcommit_memory", "1"),
    ("vm/panic_on_oom", "0"),
    ("kernel/panic", "10"),
    ("kernel/panic_on_oops", "1"),
    ("kernel/keys/root_maxkeys", "1000000"),
    ("kernel/keys/root_maxbytes", "25000000"),
];

pub(super) struct Hierarchy {
    mount: String,
    /// `cgroup` or `cgroup2`.
    kind: String,
    options: String,
    /// The folder of this process's cgroup.
    own: PathBuf,
}

pub(super) fn hierarchies() -> Result<Vec<Hierarchy>> {
    let memberships = fs::read_to_string("/proc/self/cgroup")?;
    let mut found = Vec::new();
    for line in fs::read_to_string("/proc/self/mounts")?.lines() {
        let [_, mount, kind @ ("cgroup" | "cgroup2"), options, ..] = line.split(' ').collect::<Vec<_>>()[..]
        else {
            continue;
        };
        let own = memberships.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
            let is_mounted = |controller| options.split(',').any(|option| option == controller);
            let matches = if kind == "cgroup2" {
                controllers.is_empty()
            } else {
                controllers.split(',').all(is_mounted)
            };
            matches.then(|| Path::new(mount).join(path))
        });
        let own = own.with_context(|| format!("this process has no cgroup in {mount}"))?;
        found.push(Hierarchy { mount: mount.into(), kind: kind.into(), options: options.into(), own });
    }
    ensure!(found.iter().any(|it| it.kind == "cgroup"), "the kubelet can be sandboxed only under cgroup v1");
    Ok(found)
}

/// Runs `command` in cgroups and namespaces of its own, with only the variables set on it. It must call [`finish`].
pub(super) async fn run(hierarchies: &[Hierarchy], command: &Command) -> Result<()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let name = format!("berth-real-node-{}", process::id());
    let cgroups: Vec<_> = hierarchies.iter().map(|hierarchy| hierarchy.own.join(&name)).collect();
    let outcome = async {
        cgroups.iter().try_for_each(|cgroup| create(cgroup).with_context(|| cgroup.display().to_string()))?;
        let mut sandboxed = Command::new("sh");
        sandboxed.args(["-c", JOIN, "sh"]).args(&cgroups).arg("--").args(UNSHARE.split(' '));
        sandboxed.arg(command.get_program()).args(command.get_args());
        sandboxed.env_clear().envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        // Temporary files then go when the mount namespace does.
        let mut child = sandboxed.env("TMPDIR", "/run").spawn()?;
        loop {
            if let Some(status) = child.try_wait()? {
                ensure!(status.success(), "the run in the sandbox failed ({status})");
                return Ok(());
            }
            tokio::select! {
                () = sleep(Duration::from_millis(100)) => {}
                _ = interrupt.recv() => child.kill()?,
                _ = terminate.recv() => child.kill()?,
            }
        }
    }
    .await;
    for cgroup in &cgroups {
        eventually(&format!("{} to empty", cgroup.display()), || async { remove(cgroup) }).await;
    }
    outcome
}

fn create(cgroup: &Path) -> io::Result<()> {
    fs::create_dir(cgroup)?;
    // A new cpuset has no CPUs or memory nodes, and accepts no process until it does.
    for file in ["cpuset.cpus", "cpuset.mems"].into_iter().filter(|file| cgroup.join(file).exists()) {
        fs::write(cgroup.join(file), fs::read(cgroup.with_file_name(file))?)?;
    }
    Ok(())
}

fn remove(cgroup: &Path) -> io::Result<()> {
    if !cgroup.is_dir() {
        return Ok(());
    }
    fs::read_dir(cgroup)?.try_for_each(|entry| remove(&entry?.path()))?;
    fs::remove_dir(cgroup)
}

/// Replaces the mounts and sets up the network, from inside.
pub(super) fn finish() -> Result<()> {
    let addresses = Command::new("ip").arg("address").output().context("cannot run ip")?;
    let has_no_network = !String::from_utf8_lossy(&addresses.stdout).contains("inet");
    ensure!(process::id() == 1 && has_no_network, "this process is not inside the sandbox");
    let run = |line: &str| {
        let mut words = line.split(' ');
        crate::process::run(Command::new(words.next().unwrap_or_default()).args(words))
    };

    // Mounted anew, each hierarchy has our cgroup as its root.
    let hierarchies = hierarchies()?;
    run("umount --recursive --lazy /sys")?;
    run("mount -t sysfs sysfs /sys")?;
    for folder in ["/sys/fs/cgroup", "/run", "/var/lib", "/var/log"] {
        run(&format!("mount -t tmpfs tmpfs {folder}"))?;
    }
    for Hierarchy { mount, kind, options, .. } in hierarchies {
        fs::create_dir_all(&mount)?;
        run(&format!("mount -t {kind} -o {options} {kind} {mount}"))?;
    }
    run("mount --make-rshared /")?;

    for (parameter, value) in KERNEL_PARAMETERS {
        let file = format!("/run/{}", parameter.replace('/', "."));
        fs::write(&file, value)?;
        run(&format!("mount --bind {file} /proc/sys/{parameter}"))?;
    }

    run("ip link set lo up")?;
    run(&format!("ip address add {NODE_ADDRESS}/32 dev lo"))?;
    run(&format!("ip address add {}/32 dev lo", control_plane::SERVICE.ip()))
}
