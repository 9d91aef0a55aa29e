//! `berth doctor`

mod access;
mod findings;
mod installation;
mod nodes;
mod pods;
mod webhooks;

use berth_model::{Key, Kind, Object, OtherObject};
use findings::Findings;
use jiff::Timestamp;

use crate::{
    cli::{Doctor, Shared},
    cluster::{Deployed, Live, Survey},
    config::Config,
    failure::{Failure, Result},
    output::{Printer, counted},
};

/// What every check may look at.
struct Patient {
    live: Live,
    config: Config,
    deployed: Option<Deployed>,
    lease: Option<Key>,
    /// Empty if the cluster could not be read.
    survey: Survey,
    /// Claims and StorageClasses.
    storage: Vec<OtherObject>,
}

impl Patient {
    /// Whether Berth is in charge of its names already, so that a rival is a fault and not a step still to take.
    fn is_installed(&self) -> bool {
        self.deployed.as_ref().is_some_and(|deployed| !deployed.has_flag("--shadow"))
    }

    fn has_in_pool(&self, node: &str) -> bool {
        let cluster = self.survey.planner.cluster();
        cluster
            .node_id(node)
            .and_then(|id| cluster.node(id))
            .is_some_and(|it| self.config.pool.matches(&it.labels))
    }

    fn is_ours(&self, pod: &berth_model::Pod) -> bool {
        self.deployed.as_ref().is_some_and(|Deployed { key: Key { namespace, name }, .. }| {
            pod.key.namespace == *namespace && pod.rollout().is_some_and(|(deployment, _)| deployment == name)
        })
    }
}

pub(super) fn execute(args: &Doctor, shared: &Shared, config: Config) -> Result<()> {
    let live = Live::connect(shared, &config)?;
    let mut findings = Findings::default();
    let (deployed, mut config) = installation::find(&live, config, &args.scheduler_name, &mut findings);
    // It is named after the first of the installation's names, whichever were asked about.
    let lease = deployed.as_ref().and_then(|deployed| installation::own_lease(deployed, &config));
    config.serve_only(&args.scheduler_name)?;
    let survey = Survey::empty(&mut config, Timestamp::now())?;
    let mut patient = Patient { live, config, deployed, lease, survey, storage: Vec::new() };
    let read = patient.survey.fill(&patient.live, |object| match object {
        Object::Other(other) if other.kind == Kind::CLAIM || other.kind.name == "StorageClass" => {
            patient.storage.push(other.clone());
        }
        _ => {}
    });

    access::version(&patient, &mut findings);
    access::permissions(&patient, &mut findings);
    installation::deployment(&mut patient, &mut findings);
    installation::leases(&patient, &mut findings);
    webhooks::check(&patient, args.namespace.as_deref(), &mut findings)?;
    match read {
        Ok(()) => {
            pods::names(&patient, &mut findings);
            installation::namesakes(&patient, &mut findings);
            pods::rivals(&patient, &mut findings);
            nodes::problems(&mut patient, &mut findings);
            pods::claims(&mut patient, &mut findings);
            nodes::gpushare_tokens(&patient, &mut findings);
        }
        Err(cause) => findings.of("cluster").fail(
            format!("Pods, nodes and claims were not checked: {cause}"),
            "Run doctor with credentials that may read what Berth's role reads",
        ),
    }
    Printer::print(|printer| findings.print(printer, shared.output, &patient.survey.configuration))?;
    match findings.failed() {
        0 => Ok(()),
        failed => Err(Failure::Failed(format!("{} failed", counted(failed, "check")))),
    }
}
