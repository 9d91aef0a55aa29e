//! Checks for gangs that have started and then lost a member.

use berth_engine::IncompleteGang;

use super::{context::Context, findings::Findings};
use crate::output::counted;

/// How many gangs get a finding of their own.
const SHOWN: usize = 10;

pub(super) fn check(Context { loaded, .. }: &Context, findings: &mut Findings) {
    let (mut check, gangs) = (findings.of("gangs"), loaded.planner.incomplete_gangs());
    for IncompleteGang { gang, minimum, placed, waiting } in gangs.iter().take(SHOWN) {
        let absent = minimum.saturating_sub(placed + waiting.len());
        let (state, cure) = match waiting.first() {
            Some(pod) if absent == 0 => (
                format!("{} pending", waiting.len()),
                format!("See why with berth explain -n {} {}", pod.namespace, pod.name),
            ),
            _ => (
                format!("{absent} not created"),
                "See its controller's events for why it creates no more pods, or delete the job to free its room".into(),
            ),
        };
        let finding = format!("Gang {gang} holds room with only {placed} of its {minimum} members: {state}");
        check.warn(finding, cure);
    }
    if let Some(more @ 1..) = gangs.len().checked_sub(SHOWN) {
        check.warn(
            format!("{} like these", counted(more, "more gang")),
            "Cure those above, and run doctor again",
        );
    }
    check.otherwise("No gang has started and then lost a member");
}
