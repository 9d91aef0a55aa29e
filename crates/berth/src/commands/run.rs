//! `berth run`

use berth_engine::Engine;
use berth_kube::{Driver, Election};

use super::stop_signal;
use crate::{
    cli::{Run, Shared},
    config::Config,
    endpoints,
    failure::{Failure, Result},
    logging,
};

pub(super) fn execute(args: &Run, shared: &Shared, mut config: Config) -> Result<()> {
    config.serve_only(&args.scheduler_name)?;
    config.pool = args.node_selector.clone().unwrap_or_default();
    let (names, election) = (config.scheduler_names(), config.election(args.leader_elect)?);
    // A Lease is a write too.
    let election = election.filter(|_| !args.shadow);
    if !(args.allow_default_scheduler || args.shadow) {
        keep_clear_of_kube_scheduler(&names, election.as_ref())?;
    }
    let engine = if args.shadow { Engine::shadow } else { Engine::new }(config.planner()?);
    logging::start(args.log_format);
    abort_on_panic();
    config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));

    let runtime = super::runtime()?;
    let outcome = runtime.block_on(async {
        let (driver, monitor) = Driver::new(engine, election).map_err(Failure::BadInput)?;
        let mut stop = std::pin::pin!(stop_signal()?);
        let cannot_listen = |error| Failure::Failed(format!("cannot listen on {}: {error}", args.listen));
        let listener = endpoints::listen(args.listen).await.map_err(cannot_listen)?;
        let address = listener.local_addr().map_err(cannot_listen)?;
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
    });
    // A credential plugin that hangs must not keep the process alive.
    runtime.shutdown_background();
    outcome
}

fn keep_clear_of_kube_scheduler(names: &[String], election: Option<&Election>) -> Result<()> {
    let shares_lease = |election: &Election| {
        election.name == "kube-scheduler"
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

/// However it was built: a panic that ended only a watch would leave a scheduler that looks healthy and is deaf.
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

    /// Runs itself again, as the process that is to end.
    #[test]
    fn a_panic_in_any_task_ends_the_process() {
        if env::var_os(IS_CHILD).is_some() {
            super::abort_on_panic();
            let Ok(runtime) = crate::commands::runtime() else { return };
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
