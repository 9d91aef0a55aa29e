//! Works out from the manifests what a node has free, to check the figures of a headline.

use berth_model::Quantity;
use serde_json::Value;

use super::{clusters::SeededCluster, world::key_of};

/// Checks each "the most free" in a headline against the nodes that its sentence names, or against all nodes if it
/// only counts them. Returns how many it checked.
pub(crate) fn check(headline: &str, cluster: &SeededCluster) -> usize {
    let mut checked = 0;
    let nodes: Vec<_> = cluster.objects.iter().filter(|it| it["kind"] == "Node").collect();
    for sentence in headline.split(". ") {
        let is_named = |node: &&Value| sentence.split([' ', ',', ')', ':']).any(|it| key_of(node).name == it);
        let named: Vec<_> = nodes.iter().copied().filter(is_named).collect();
        let parts: Vec<_> = sentence.split("; the most free ").collect();
        for pair in parts.windows(2) {
            let need = pair[0].rsplit("needs ").next().unwrap();
            let figure = pair[1].split_once("is ").unwrap().1.split([' ', ',']).next().unwrap();
            let candidates = if named.is_empty() { &nodes } else { &named };
            let free: Vec<_> = candidates.iter().flat_map(|node| free(need, node, cluster)).collect();
            assert!(
                free.contains(&millis(figure)),
                "{figure} is not among {free:?} (in thousandths), for {need:?}"
            );
            checked += 1;
        }
    }
    checked
}

fn millis(quantity: &str) -> i64 {
    quantity.parse::<Quantity>().unwrap().millis()
}

/// What the node has free of what `need` is about: one figure, or one for each card.
fn free(need: &str, node: &Value, cluster: &SeededCluster) -> Vec<i64> {
    let pods = || cluster.objects.iter().filter(|pod| pod["spec"]["nodeName"] == node["metadata"]["name"]);
    if !need.contains("card") && !need.contains("containers") {
        let amount = |list: &Value| list[need.rsplit(' ').next().unwrap()].as_str().map_or(0, millis);
        let used: i64 =
            pods().map(|pod| amount(&pod["spec"]["containers"][0]["resources"]["requests"])).sum();
        return vec![amount(&node["status"]["allocatable"]) - used];
    }
    let cards = node["metadata"]["annotations"]["hami.io/node-nvidia-register"].as_str().unwrap_or("[]");
    let cards: Vec<Value> = serde_json::from_str(cards).unwrap();
    let (total, field) = if need.contains("cores") { ("devcore", 3) } else { ("devmem", 2) };
    let on_card = |card: &Value| {
        let records =
            pods().filter_map(|it| it["metadata"]["annotations"]["hami.io/vgpu-devices-allocated"].as_str());
        let records = records.map(|record| record.split([',', ':']).collect::<Vec<_>>());
        let used: i64 = records.filter(|it| card["id"] == it[0]).map(|it| millis(it[field])).sum();
        1000 * card[total].as_i64().unwrap() - used
    };
    let each = cards.iter().filter(|card| card["health"] == true).map(on_card);
    if need.contains("together") { vec![each.sum()] } else { each.collect() }
}
