//! Checks the cards themselves, from the rows that every device plugin and driver reports.

use std::collections::{BTreeMap, BTreeSet};

use berth_engine::{CardReport, ModelKey, Usage};
use berth_model::{Key, Text, some_of};

use super::{context::Context, findings::Findings};
use crate::output::counted;

pub(super) const CARDS: &str = "cards";
/// How many cards get a finding of their own.
const SHOWN: usize = 10;

pub(super) fn check(Context { loaded, .. }: &Context, findings: &mut Findings) {
    let (planner, cluster, now) = (&loaded.planner, loaded.planner.cluster(), loaded.now);
    let mut nodes: Vec<_> = cluster.nodes().iter().collect();
    nodes.sort_by_key(|&node| cluster.node_name(node));
    let of_nodes = nodes.into_iter().map(|node| (Some(node), planner.report(node, now).cards));
    let (mut usage, mut faults) = (Usage::default(), Vec::new());
    let mut holding = BTreeMap::<_, BTreeSet<&Text>>::new();
    for (node, cards) in of_nodes.chain([(None, planner.report_cluster(now).cards)]) {
        let name = node.map(|node| cluster.node_name(node));
        for card in cards {
            usage.add(node, &card);
            let place = name.map(|name| format!("Node {name}: ")).unwrap_or_default();
            let found = failed(&card).into_iter().chain(claimed_twice(&card));
            faults.extend(
                found.map(|(finding, cure)| {
                    (format!("{place}{} card {} {finding}", card.family, card.id), cure)
                }),
            );
            holding.entry(ModelKey { family: card.family, model: card.model }).or_default().extend(name);
        }
    }

    let mut check = findings.of(CARDS);
    faults.iter().take(SHOWN).for_each(|(finding, cure)| check.fail(finding, *cure));
    if let Some(more @ 1..) = faults.len().checked_sub(SHOWN) {
        check.fail(
            format!("{} like these", counted(more, "more card")),
            "Cure those above, and run doctor again",
        );
    }
    let cards = usage.models.values().map(|model| model.cards()).sum();
    check.otherwise(format!("{}, none overbooked or failed under a pod", counted(cards, "card")));
    if cards > 0 {
        capacity(&usage, &holding, findings);
    }
}

fn failed(card: &CardReport) -> Option<(String, &'static str)> {
    let pods = card.pods_on_failed_card();
    let cure =
        "Recreate those pods, so that they get another card; then see the device plugin's log on that node";
    (!pods.is_empty()).then(|| (format!("is unhealthy, and is held by {}", some_of(pods, 3)), cure))
}

/// The API server accepts one device in two claims. A card that pods hold directly is checked by its plugin.
fn claimed_twice(card: &CardReport) -> Option<(String, &'static str)> {
    let claims =
        card.holders.iter().filter_map(|it| Some(Key::new(it.pod.namespace.clone(), it.claim.clone()?)));
    let claims: BTreeSet<_> = claims.collect();
    let cure = "Delete the newer claim and its pods, and let only one scheduler allocate from that pool";
    (claims.len() > 1 && card.booked.exceeds(card.total))
        .then(|| (format!("is allocated to more claims than it can serve: {}", some_of(claims, 3)), cure))
}

/// Warns of each model of which no pod could have a card, however many others left.
fn capacity(usage: &Usage, nodes: &BTreeMap<ModelKey, BTreeSet<&Text>>, findings: &mut Findings) {
    let causes = |counts: &BTreeMap<&str, usize>| {
        counts.iter().map(|(cause, cards)| format!("{cards} {cause}")).collect::<Vec<_>>().join(", ")
    };
    let (mut check, mut blocked) = (findings.of("capacity"), BTreeMap::new());
    for (key @ ModelKey { family, model }, sum) in &usage.models {
        sum.blocked.iter().for_each(|(&cause, cards)| *blocked.entry(cause).or_default() += cards);
        // Another scheduler serves the nodes outside the pool.
        if sum.blocked.values().sum::<usize>() == sum.cards() && !sum.blocked.contains_key("outside-pool") {
            let model = if model.is_empty() { family } else { model };
            let on = nodes.get(key).filter(|it| !it.is_empty()).map(|it| format!(", on {}", some_of(it, 3)));
            check.warn(
                format!("No {model} card can take a pod: {}{}", causes(&sum.blocked), on.unwrap_or_default()),
                format!(
                    "Bring one of them back into service; berth top --model {:?} shows each",
                    model.as_str()
                ),
            );
        }
    }
    let idle = counted(usage.models.values().map(|model| model.idle).sum(), "idle card");
    check.otherwise(if blocked.is_empty() { idle } else { format!("{idle}. Blocked: {}", causes(&blocked)) });
}
