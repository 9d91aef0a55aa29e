//! `berth doctor`

mod access;
mod cards;
mod claims;
mod context;
mod findings;
mod gangs;
mod installation;
mod leases;
mod nodes;
mod objects;
mod schedulers;
mod teams;
mod webhooks;

use berth_model::{Kind, Object};
use context::Context;
use findings::Findings;
use jiff::Timestamp;

use crate::{
    cli::{Doctor, Shared},
    cluster::{Live, LoadedCluster},
    config::Config,
    failure::{Failure, Result},
    output::{Printer, counted},
};

pub(super) fn execute(args: &Doctor, shared: &Shared, config: Config) -> Result<()> {
    let live = Live::connect(shared, &config)?;
    let mut findings = Findings::default();
    let (deployed, mut config) = installation::find(&live, config, &args.scheduler_name, &mut findings);
    // The Leases have the Deployment's scheduler names, so they are found before `--scheduler-name` replaces those.
    let leases =
        deployed.as_ref().map(|deployed| leases::of_deployment(deployed, &config)).unwrap_or_default();
    config.serve_only(&args.scheduler_name)?;
    let loaded = LoadedCluster::empty(&mut config, Timestamp::now())?;
    let mut context = Context { live, config, deployed, leases, loaded, storage: Vec::new() };
    let read = context.loaded.fill(&context.live, |object| match object {
        Object::Other(other) if other.kind == Kind::CLAIM || other.kind.name == "StorageClass" => {
            context.storage.push(other.clone());
        }
        _ => {}
    });

    access::version(&context, &mut findings);
    access::permissions(&context, &mut findings);
    installation::deployment(&mut context, &mut findings);
    leases::check(&context, &mut findings);
    webhooks::check(&context, args.namespace.as_deref(), &mut findings)?;
    match read {
        Ok(()) => {
            schedulers::names(&context, &mut findings);
            schedulers::routing(&context, &mut findings);
            installation::same_name_schedulers(&context, &mut findings);
            schedulers::rivals(&context, &mut findings);
            objects::check(&mut context, &mut findings)?;
            nodes::problems(&context, &mut findings);
            cards::check(&context, &mut findings);
            gangs::check(&context, &mut findings);
            teams::check(&context, &mut findings);
            claims::check(&mut context, &mut findings);
            for plugin in berth_plugins::plugins_with_expiring_tokens() {
                nodes::token_age(&context, plugin, &mut findings);
            }
        }
        Err(cause) => findings.of("cluster").fail(
            format!("Pods, nodes and claims were not checked: {cause}"),
            "Run doctor with credentials that may read what Berth's role reads",
        ),
    }
    Printer::print(|printer| findings.print(printer, shared.output, &context.loaded.configuration))?;
    match findings.failed() {
        0 => Ok(()),
        failed => Err(Failure::Failed(format!("{} failed", counted(failed, "check")))),
    }
}
