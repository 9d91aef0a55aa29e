//! Why a node cannot serve a pod's claims.

use berth_engine::{ClusterEvents, Reason};
use berth_model::Text;
use jiff::{SignedDuration, Timestamp};

use super::demand::{Demand, MOST_DEVICES_OF_A_CLAIM, Unallocated};
use crate::{dra::objects::show_quantity, words::abridged};

/// How soon a pod goes on with a search that its budget ended.
pub(super) const RESUME_AFTER: SignedDuration = SignedDuration::from_secs(5);

/// The farthest from fitting is first. Up to `Total`, no pod's departure can help.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Lack {
    #[default]
    Class,
    Selector,
    Capacity,
    Attribute,
    Support,
    Toleration,
    Pool,
    Results,
    Total,
    Free,
    Constraint,
    Together,
    /// The search on the node was cut off.
    Steps,
    /// The attempt had too little of its budget left for the node. The next one goes on there.
    Evaluation,
    /// A selector failed, which refuses the pod on every node.
    Error,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Miss {
    pub(super) lack: Lack,
    pub(super) want: usize,
    /// The selector, attribute, field, taint or fault that the lack is about.
    pub(super) subject: Text,
    /// How many devices are needed, how many match, and how many of those are free.
    pub(super) needed: usize,
    pub(super) total: usize,
    pub(super) free: usize,
    pub(super) amount: Option<Box<Amount>>,
}

/// A capacity of which no device has enough, in billionths.
#[derive(Clone, Debug)]
pub(super) struct Amount {
    pub(super) name: Text,
    pub(super) needed: u128,
    pub(super) most: u128,
}

impl Miss {
    pub(super) fn of(lack: Lack) -> Self {
        Self { lack, ..Self::default() }
    }

    /// Of two misses, the greater is nearer to fitting.
    pub(super) fn nearness(&self) -> impl Ord + use<> {
        (self.lack, self.free, self.amount.as_ref().map(|amount| amount.most), self.total)
    }

    /// The summary starts with kube-scheduler's, which people search for.
    pub(super) fn reason(&self, now: Timestamp) -> Reason {
        let reason = |cause| {
            Reason::new(format!("cannot allocate all claims ({cause})")).retry_on(ClusterEvents::OBJECT)
        };
        let shortage = |cause| reason(cause).shortage().retry_on(ClusterEvents::POD_REMOVED);
        match self.lack {
            Lack::Class => reason("no device of the class").other_kind(),
            Lack::Selector => reason("no device matches a selector").other_kind(),
            Lack::Capacity => reason("no device has the capacity"),
            Lack::Attribute => reason("devices lack an attribute"),
            Lack::Support => reason("unsupported devices"),
            Lack::Toleration => reason("untolerated device taint"),
            Lack::Pool => reason("incomplete or invalid pool"),
            Lack::Results => reason("too many devices match"),
            Lack::Total => reason("too few devices").shortage(),
            Lack::Free => shortage("too few free devices"),
            Lack::Constraint => shortage("a constraint is not met"),
            Lack::Together => shortage("too few free devices for all requests"),
            Lack::Steps => shortage("the search was cut off").inconclusive(),
            Lack::Evaluation => {
                reason("the search goes on shortly").inconclusive().wait().expires(now + RESUME_AFTER)
            }
            Lack::Error => Reason::new("a device selector failed").retry_on(ClusterEvents::OBJECT),
        }
    }

    pub(super) fn detail(&self, demand: &Demand, claims: &[Unallocated]) -> String {
        let Self { subject, needed, total, free, .. } = self;
        let Some(want) = demand.wants.get(self.want) else { return String::new() };
        let (claim, request, class) = (&claims[want.claim].0, &want.request.name, &want.request.class);
        let names = || match claims {
            [(name, _)] => format!("claim {name}"),
            _ => format!("claims {}", crate::words::some_of(claims.iter().map(|(name, _)| name))),
        };
        let devices = if *needed == 1 { "1 device".into() } else { format!("{needed} devices") };
        let needs =
            format!("The pod needs {devices} of class {class} for request {request} of claim {claim}");
        let with = |Amount { name, needed, .. }: &Amount| {
            format!("{needs}, with {} of {name}", show_quantity(*needed))
        };
        match (self.lack, self.amount.as_deref()) {
            (Lack::Class, _) => format!("{needs}; there is none"),
            (Lack::Selector, _) => format!("{needs}; none matches {}", abridged(subject)),
            (Lack::Capacity, Some(amount @ Amount { most: 0, .. })) => {
                format!("{}; none has that capacity", with(amount))
            }
            (Lack::Capacity, Some(amount)) => {
                format!("{}; the most that one gives is {}", with(amount), show_quantity(amount.most))
            }
            (Lack::Attribute, _) => format!("{needs}; a constraint needs the attribute {subject} on each"),
            (Lack::Support, _) => format!("{needs}; they have {subject}, which Berth does not support"),
            (Lack::Toleration, _) => format!("{needs}, and does not tolerate the taint {subject}"),
            (Lack::Pool, _) => format!("{needs}; the pool {subject}"),
            (Lack::Results, _) => format!("{needs}; one claim can hold {MOST_DEVICES_OF_A_CLAIM}"),
            (Lack::Total | Lack::Capacity, _) => {
                format!("{needs}; the most that match on one node is {total}, with {free} free")
            }
            (Lack::Free, Some(amount)) => {
                format!("{}; the most free is {}", with(amount), show_quantity(amount.most))
            }
            (Lack::Free, None) => format!("{needs}; the most free on one node is {free} of {total}"),
            (Lack::Constraint, _) => format!("{needs}; those that are free do not meet {subject}"),
            (Lack::Together, _) if needed > free => {
                format!("The pod needs {devices} in all for {}; the most free on one node is {free}", names())
            }
            (Lack::Together, _) => {
                format!("The pod needs devices for {} that are free one by one, but not together", names())
            }
            (Lack::Steps, _) => {
                format!(
                    "The search for the devices of {} reached Berth's limit on the work for one pod",
                    names()
                )
            }
            (Lack::Evaluation, _) => {
                format!(
                    "The search for the devices of {} reached Berth's limit on the work for one attempt",
                    names()
                )
            }
            (Lack::Error, _) => format!("In claim {claim}, request {request}, the selector {subject}"),
        }
    }
}
