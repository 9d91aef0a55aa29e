//! `berth snapshot`

mod scrub;

use berth_engine::Watch;
use berth_model::{Kind, Object};
use jiff::Timestamp;
use scrub::Fields;
use serde_json::{Value, json, value::to_raw_value};

use crate::{
    cli::Shared,
    cluster::{Live, LoadedCluster, SnapshotHeader},
    config::Config,
    failure::Result,
    output::Printer,
};

/// Prints the snapshot as JSON, which is also YAML. It prints only after reading everything, so a snapshot is never
/// partial.
pub(super) fn execute(shared: &Shared, config: Config) -> Result<()> {
    let live = Live::connect(shared, &config)?;
    let mut config = live.configuration(config, None);
    let LoadedCluster { mut planner, now, .. } = LoadedCluster::empty(&mut config, Timestamp::now())?;
    let (fields, mut items) = (Fields::load(), Vec::new());
    for Watch { kind, namespace } in planner.watches().into_iter().filter(|it| fields.cover(it.kind)) {
        // A `Kind` without its name makes even pods and nodes arrive as JSON text.
        live.list(&Watch { kind: Kind { name: "", ..kind }, namespace }, |object| {
            let Object::Other(mut object) = object else { return };
            object.kind = kind;
            let Ok(whole) = object.decode::<Value>() else { return };
            if kind.name != "ConfigMap" || planner.apply_and_check_use(Object::Other(object), now) {
                items.extend(to_raw_value(&fields.scrub(kind, whole, &planner)));
            }
        })?;
    }
    let admission_kinds = live.list_for_admission(|object| {
        if let Ok(whole) = object.decode() {
            items.extend(to_raw_value(&fields.scrub(object.kind, whole, &planner)));
        }
    });
    let header =
        SnapshotHeader { taken_at: Timestamp::now(), configuration: config.portable(), admission_kinds }
            .to_item(&live.version);
    let items = to_raw_value(&header).into_iter().chain(items);
    Ok(Printer::print(|printer| {
        printer.json_list(&json!({"apiVersion": "v1", "kind": "List"}), "items", items)
    })?)
}
