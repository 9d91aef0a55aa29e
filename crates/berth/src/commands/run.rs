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
    config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));

    runtime::block_on(async {
        let (driver, monitor) = Driver::new(engine, election).map_err(Failure::BadInput)?;
        let mut stop = std::pin::pin!(runtime::stop_signal()?);
        let background = runtime::background()?;
        let address = endpoints::start(args.listen, monitor, &background)?;

        let api = tokio::select! {
            api = background.spawn(config.connection(shared).open()) => {
                api.map_err(|error| Failure::Failed(error.to_string()))??
            }
            () = &mut stop => return Ok(()),
        };
        let version = env!("CARGO_PKG_VERSION");
        let role = if args.shadow {
            "shadowing every scheduler".into()
        } else {
            format!("serving {}", names.join(", "))
        };
        tracing::info!(version, server = api.host(), listen = %address, "{role}");
        driver.run(api, &background, stop).await;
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
