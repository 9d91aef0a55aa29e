//! `berth run`

use berth_engine::Engine;
use berth_kube::Driver;
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    cli::{Run, Shared},
    config::Config,
    endpoints,
    failure::{Failure, Result},
    logging,
};

pub(super) fn execute(args: &Run, shared: &Shared, mut config: Config) -> Result<()> {
    config.refuse_leader_election()?;
    config.serve_only(&args.scheduler_name)?;
    let names = config.scheduler_names();
    if names.iter().any(|name| name == "default-scheduler") && !args.allow_default_scheduler {
        return Err(Failure::BadInput(
            "serving \"default-scheduler\" beside kube-scheduler would place pods twice; \
             choose another name, or stop kube-scheduler and pass --allow-default-scheduler"
                .into(),
        ));
    }
    let engine = Engine::new(config.planner()?);
    logging::start(args.log_format);
    config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));

    let runtime = super::runtime()?;
    let outcome = runtime.block_on(async {
        let (driver, monitor) = Driver::new(engine).map_err(Failure::BadInput)?;
        let mut stop = std::pin::pin!(
            stop_signal().map_err(|error| Failure::Failed(format!("cannot catch signals: {error}")))?
        );
        let cannot_listen = |error| Failure::Failed(format!("cannot listen on {}: {error}", args.listen));
        let listener = endpoints::listen(args.listen).await.map_err(cannot_listen)?;
        let address = listener.local_addr().map_err(cannot_listen)?;
        tokio::spawn(endpoints::serve(listener, monitor));

        let api = tokio::select! {
            api = config.connection(shared).open() => api?,
            () = &mut stop => return Ok(()),
        };
        let version = env!("CARGO_PKG_VERSION");
        tracing::info!(version, server = api.host(), listen = %address, "serving {}", names.join(", "));
        driver.run(api, stop).await;
        Ok(())
    });
    // A credential plugin that hangs must not keep the process alive.
    runtime.shutdown_background();
    outcome
}

fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
