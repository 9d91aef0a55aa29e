//! `berth run`

use berth_engine::Engine;
use berth_kube::{Driver, Election};

use crate::{
    cli::{Run, Shared},
    config::Config,
    endpoints,
    failure::{Failure, Result},
    logging, runtime,
};

pub(super) fn execute(args: &Run, shared: &Shared, mut config: Config) -> Result<()> {
    config.serve_only(&args.scheduler_name)?;
    config.pool = args.node_selector.clone().unwrap_or_default();
    let (names, election) = (config.scheduler_names(), config.election(args.leader_elect)?);
    // `--shadow` writes nothing, so it takes no Lease.
    let election = if args.shadow { None } else { election };
    if !(args.allow_default_scheduler || args.shadow) {
        check_no_clash_with_kube_scheduler(&names, election.as_ref())?;
    }
    let engine = if args.shadow { Engine::shadow } else { Engine::new }(config.planner()?);
    logging::start(args.log_format);
    abort_on_panic();
    config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));

    runtime::block_on(async {
        let (driver, monitor) = Driver::new(engine, election).map_err(Failure::BadInput)?;
        let mut stop = std::pin::pin!(runtime::stop_signal()?);
        let (listener, address) = endpoints::listen(args.listen).await?;
        tokio::spawn(endpoints::serve(listener, monitor));

        let api = tokio::select! {
            api = config.connection(shared).open() => api?,
            () = &mut stop => return Ok(()),
        };
        let version = env!("CARGO_PKG_VERSION");
        let role = if args.shadow {
            "shadowing every scheduler".into()
        } else {
            format!("serving {}", names.join(", "))
        };
        tracing::info!(version, server = api.host(), listen = %address, "{role}");
        driver.run(api, stop).await;
        Ok(())
    })
}

fn check_no_clash_with_kube_scheduler(names: &[String], election: Option<&Election>) -> Result<()> {
    let shares_lease = |election: &Election| {
        election.names.iter().any(|name| name == "kube-scheduler")
            && election.namespace.as_deref().is_none_or(|it| it == "kube-system")
    };
    let danger = if names.iter().any(|name| name == "default-scheduler") {
        "serving \"default-scheduler\" beside kube-scheduler would place pods twice; choose another name"
    } else if election.is_some_and(shares_lease) {
        "kube-system/kube-scheduler is the default scheduler's Lease, so one of the two would wait for ever; \
         remove leaderElection.resourceName"
    } else {
        return Ok(());
    };
    Err(Failure::BadInput(format!("{danger}, or stop kube-scheduler and pass --allow-default-scheduler")))
}

/// Makes a panic in any task end the process, in every build profile. A panic that ended only a watch would leave a
/// scheduler that looks healthy but sees no changes.
fn abort_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
}

#[cfg(test)]
mod tests {
    use std::{env, os::unix::process::ExitStatusExt, process::Command};

    const IS_CHILD: &str = "BERTH_TEST_PANICS";
    const SIGABRT: i32 = 6;

    /// Runs itself in a child process, and checks that the child aborts.
    #[test]
    fn a_panic_in_any_task_ends_the_process() {
        if env::var_os(IS_CHILD).is_some() {
            super::abort_on_panic();
            let Ok(runtime) = crate::runtime::new() else { return };
            _ = runtime.block_on(runtime.spawn(async { panic!("a watch broke") }));
            return;
        }
        let mut child = Command::new(env::current_exe().unwrap());
        child.args(["--nocapture", "a_panic_in_any_task"]).env(IS_CHILD, "").current_dir(env::temp_dir());
        let output = child.output().unwrap();
        assert_eq!(output.status.signal(), Some(SIGABRT));
        assert!(String::from_utf8_lossy(&output.stderr).contains("a watch broke"));
    }
}
