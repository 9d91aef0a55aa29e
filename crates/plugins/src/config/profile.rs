//! One profile of a `KubeSchedulerConfiguration`, and which plugins it turns on.

use std::{cell::RefCell, collections::BTreeMap};

use berth_model::{
    Text,
    tree::{Fault, Step},
};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{
    args::{Args, Enabled, PluginArgs, ReadFile, Weights},
    registry::{Entry, HardRule, Registry},
};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ProfileConfig {
    pub scheduler_name: Text,
    percentage_of_nodes_to_score: Option<i32>,
    plugins: BTreeMap<String, Option<PluginSet>>,
    plugin_config: Vec<PluginConfig>,
    /// Its position in the file, for messages.
    #[serde(skip)]
    pub position: usize,
    /// The configuration's top-level `extenders`.
    #[serde(skip)]
    pub extenders: Value,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct PluginSet {
    enabled: Vec<PluginName>,
    disabled: Vec<PluginName>,
}

#[derive(Clone, Debug, Deserialize)]
struct PluginName {
    name: String,
    #[serde(default)]
    weight: u32,
}

#[derive(Clone, Debug, Deserialize)]
struct PluginConfig {
    name: String,
    #[serde(default)]
    args: Map<String, Value>,
}

/// In the order applied. Only the first four enable or disable anything: a plugin runs at its other points
/// whenever it filters or scores.
const EXTENSION_POINTS: [&str; 16] = [
    "multiPoint",
    "filter",
    "score",
    "postFilter",
    "preEnqueue",
    "queueSort",
    "preFilter",
    "preScore",
    "reserve",
    "permit",
    "preBind",
    "bind",
    "postBind",
    "placementGenerate",
    "placementScore",
    "podGroupPostFilter",
];

/// The lists that the `enabled` and `disabled` of an extension point apply to.
fn weights_at<'a>(enabled: &'a mut Enabled, point: &str) -> Vec<&'a mut Weights> {
    match point {
        "multiPoint" => vec![&mut enabled.filters, &mut enabled.scorers, &mut enabled.post_filters],
        "postFilter" => vec![&mut enabled.post_filters],
        "filter" => vec![&mut enabled.filters],
        "score" => vec![&mut enabled.scorers],
        _ => Vec::new(),
    }
}

/// Checks each profile's plugin names against the registry. With no profile, returns one with every default.
pub(crate) fn resolve<'a>(
    registry: &Registry,
    configs: &[ProfileConfig],
    read_file: ReadFile<'a>,
    warnings: &'a RefCell<Vec<Fault>>,
) -> Result<Vec<Args<'a>>, Fault> {
    let default = [ProfileConfig::default()];
    let configs = if configs.is_empty() { &default } else { configs };
    configs.iter().map(|config| config.resolve(registry, read_file, warnings)).collect()
}

impl ProfileConfig {
    pub fn name(&self) -> Text {
        if self.scheduler_name.is_empty() { "berth".into() } else { self.scheduler_name.clone() }
    }

    fn resolve<'a>(
        &self,
        registry: &Registry,
        read_file: ReadFile<'a>,
        warnings: &'a RefCell<Vec<Fault>>,
    ) -> Result<Args<'a>, Fault> {
        let root = ["profiles".into(), self.position.into()];
        let mut ignored = Vec::new();
        if self.percentage_of_nodes_to_score.is_some_and(|percentage| percentage != 100) {
            ignored
                .push(Fault::new("ignored: every feasible node is scored").under("percentageOfNodesToScore"));
        }
        let enabled = self.enabled(registry, &mut ignored).map_err(|fault| fault.under_path(&root))?;
        self.check_hard_rules(registry).map_err(|fault| fault.under_path(&root))?;
        let plugin_args =
            self.plugin_args(registry, &root, &mut ignored).map_err(|fault| fault.under_path(&root))?;
        for warning in ignored {
            if !warnings.borrow().iter().any(|other| other.cause == warning.cause) {
                warnings.borrow_mut().push(warning.under_path(&root));
            }
        }
        let (scheduler_name, extenders) = (self.name(), self.extenders.clone());
        Ok(Args {
            scheduler_name,
            extenders,
            read_file,
            position: self.position,
            enabled,
            plugin_args,
            warnings,
        })
    }

    /// Applies the profile's `plugins` to the default set.
    fn enabled(&self, registry: &Registry, warnings: &mut Vec<Fault>) -> Result<Enabled, Fault> {
        if let Some(point) = self.plugins.keys().find(|point| !EXTENSION_POINTS.contains(&point.as_str())) {
            return Err(Fault::unknown("extension point", point, EXTENSION_POINTS)
                .under(&**point)
                .under("plugins"));
        }
        let has_args =
            |entry: &Entry| entry.all_names().any(|name| self.plugin_config.iter().any(|it| it.name == name));
        let mut enabled = Enabled::default();
        for entry in registry.plugins.iter().filter(|entry| !entry.opt_in || has_args(entry)) {
            for weights in weights_at(&mut enabled, "multiPoint") {
                weights.extend(entry.names.iter().map(|&name| (name, entry.weight.unwrap_or(1))));
            }
        }
        for point in EXTENSION_POINTS {
            let Some(Some(set)) = self.plugins.get(point) else { continue };
            let path = |list: &str, index: usize| ["plugins".into(), point.into(), list.into(), index.into()];
            for (index, PluginName { name, .. }) in set.disabled.iter().enumerate() {
                if name == "*" {
                    weights_at(&mut enabled, point).into_iter().for_each(Weights::clear);
                } else if let Some((entry, name)) =
                    find(registry, name, &path("disabled", index), &mut Vec::new())?
                {
                    let is_former_name = entry.former_names.contains(&name);
                    let is_disabled = |on: &str| on == name || (is_former_name && entry.names.contains(&on));
                    for weights in weights_at(&mut enabled, point) {
                        weights.retain(|on, _| !is_disabled(on));
                    }
                }
            }
            for (index, PluginName { name, weight }) in set.enabled.iter().enumerate() {
                let Some((entry, name)) = find(registry, name, &path("enabled", index), warnings)? else {
                    continue;
                };
                if point == "score" && entry.scores_upstream {
                    let cause = format!("ignored: {name} does not score in Berth");
                    warnings.push(Fault::new(cause).under_path(&path("enabled", index)));
                    continue;
                }
                if (point == "filter" && !entry.filters) || (point == "score" && entry.weight.is_none()) {
                    return Err(Fault::new(format_args!("{name} does not {point}"))
                        .under_path(&path("enabled", index)));
                }
                if matches!(point, "filter" | "multiPoint") {
                    enabled.listed_filters.push(name);
                }
                for weights in weights_at(&mut enabled, point) {
                    // As in kube-scheduler, listing a plugin without a weight gives it weight 1.
                    let weight = (*weight).max(1);
                    weights.insert(name, weight);
                    for (_, other) in weights.iter_mut().filter(|(on, _)| entry.names.contains(on)) {
                        *other = weight;
                    }
                }
            }
        }
        Ok(enabled)
    }

    /// Fails if the profile relies on hard rules of plugins that Berth lacks. The error names them all.
    fn check_hard_rules(&self, registry: &Registry) -> Result<(), Fault> {
        let relied_on: Vec<_> = (registry.absent.iter())
            .filter_map(|absent| {
                let rule = absent.rule.as_ref()?;
                Some((format!("{} ({})", absent.name, rule.what), self.where_enforced(absent.name, rule)?))
            })
            .collect();
        let Some((_, path)) = relied_on.first() else { return Ok(()) };
        let plugins: Vec<_> = relied_on.iter().map(|(plugin, _)| plugin.as_str()).collect();
        let (noun, them) = if plugins.len() == 1 { ("plugin", "it") } else { ("plugins", "them") };
        Err(Fault::new(format_args!(
            "Berth lacks the {noun} {}, and ignores no hard rule. Remove {them} from the profile, and leave the pods \
             that need {them} to their present scheduler",
            plugins.join(", ")
        ))
        .under_path(path))
    }

    /// The path of the entry that turns a plugin's hard rule on, if there is one.
    fn where_enforced(&self, name: &str, rule: &HardRule) -> Option<[Step; 4]> {
        let set = |point: &str| self.plugins.get(point)?.as_ref();
        let enabled_at = |point: &str| {
            let index = set(point)?.enabled.iter().position(|plugin| plugin.name == name)?;
            Some(["plugins".into(), point.into(), "enabled".into(), index.into()])
        };
        let is_disabled = set(rule.point)
            .is_some_and(|set| set.disabled.iter().any(|it| it.name == name || it.name == "*"));
        enabled_at(rule.point).or_else(|| if is_disabled { None } else { enabled_at("multiPoint") })
    }

    fn plugin_args(
        &self,
        registry: &Registry,
        root: &[Step],
        warnings: &mut Vec<Fault>,
    ) -> Result<PluginArgs, Fault> {
        let mut by_name = PluginArgs::new();
        for (index, PluginConfig { name, args }) in self.plugin_config.iter().enumerate() {
            let path = ["pluginConfig".into(), index.into()];
            let Some((_, name)) = find(registry, name, &path, warnings)? else { continue };
            let mut args = args.clone();
            args.retain(|key, _| key != "apiVersion" && key != "kind");
            if by_name.insert(name, ([root, &path, &["args".into()]].concat(), args.into())).is_some() {
                return Err(Fault::new(format_args!("{name} is configured twice")).under_path(&path));
            }
        }
        Ok(by_name)
    }
}

/// Looks a plugin up by name. `None` for one that is built in or absent.
fn find(
    registry: &Registry,
    name: &str,
    path: &[Step],
    warnings: &mut Vec<Fault>,
) -> Result<Option<(&'static Entry, &'static str)>, Fault> {
    let Registry { plugins, built_in, absent } = *registry;
    let nameable =
        || plugins.iter().filter(|entry| !entry.always_on).flat_map(|e| e.all_names().map(move |n| (e, n)));
    let found = nameable().find(|&(_, known)| known == name);
    let absent = || absent.iter().map(|absent| absent.name);
    if absent().any(|absent| absent == name) {
        warnings.push(Fault::new(format_args!("ignored: Berth has no {name} plugin")).under_path(path));
    } else if found.is_none() && !built_in.contains(&name) {
        let known = nameable().map(|(_, known)| known).chain(built_in.iter().copied()).chain(absent());
        return Err(Fault::unknown("plugin", name, known).under("name").under_path(path));
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::testing::{World, node, pod, try_assemble};

    fn fault(profile: serde_json::Value) -> String {
        try_assemble(json!([{}, profile])).err().unwrap().to_string()
    }

    #[test]
    fn an_unknown_plugin_point_or_argument_is_named_with_the_nearest() {
        assert_eq!(
            fault(json!({"plugins": {"score": {"disabled": [{"name": "ImageLocalty"}]}}})),
            r#"profiles[1].plugins.score.disabled[0].name: unknown plugin "ImageLocalty"; did you mean "ImageLocality"?"#
        );
        assert!(fault(json!({"plugins": {"scores": {}}})).ends_with(r#"did you mean "score"?"#));
        assert!(
            fault(json!({"pluginConfig": [{"name": "NodePorts", "args": {"x": 1}}]}))
                .starts_with("profiles[1].pluginConfig[0].args.x: unknown key")
        );
        assert!(
            fault(json!({"plugins": {"score": {"enabled": [{"name": "NodePorts"}]}}}))
                .ends_with("does not score")
        );
    }

    #[test]
    fn an_upstream_plugin_that_is_absent_is_one_warning() {
        let profile = json!({
            "plugins": {"multiPoint": {"enabled": [{"name": "PrioritySort"}, {"name": "NodeLabel"}]}},
            "pluginConfig": [{"name": "NodeLabel", "args": {"presentLabels": ["gpu"]}}],
        });
        let warnings = try_assemble(json!([profile])).unwrap().warnings;
        assert_eq!(warnings.len(), 1);
        assert!(warnings[0].cause.contains("NodeLabel"));
    }

    #[test]
    fn each_profile_has_its_own_plugins_and_weights() {
        let lax = json!({"schedulerName": "lax", "plugins": {
            "filter": {"disabled": [{"name": "NodeResourcesFit"}]},
            "score": {"disabled": [{"name": "*"}], "enabled": [{"name": "TaintToleration", "weight": 7}]},
        }});
        let mut world = World::with_profiles(json!([{}, lax]), [node("n1").cpu("1")]);
        let big = pod("a").cpu("2");
        assert!(world.refusal(big.clone()).contains("Insufficient cpu"));
        let result = world.explain(big.spec("schedulerName", "lax")).nodes[0].result.clone().unwrap();
        assert_eq!(result.shares, [("TaintToleration", 700.0)]);
    }

    fn enabled(names: &[&str]) -> serde_json::Value {
        json!({"enabled": names.iter().map(|name| json!({"name": name})).collect::<Vec<_>>()})
    }

    fn warnings(profile: serde_json::Value) -> Vec<String> {
        try_assemble(json!([profile])).unwrap().warnings.into_iter().map(|warning| warning.cause).collect()
    }

    #[test]
    fn absent_plugins_whose_hard_rules_are_on_are_one_error() {
        let chart =
            ["Coscheduling", "NetworkOverhead", "NodeResourceTopologyMatch", "NodeResourcesAllocatable"];
        let error = fault(json!({"plugins": {"multiPoint": enabled(&chart)}}));
        assert!(
            error.starts_with(
                "profiles[1].plugins.multiPoint.enabled[1]: Berth lacks the plugins NetworkOverhead \
                 (limits on network cost), NodeResourceTopologyMatch (NUMA alignment), and ignores no hard rule."
            ),
            "{error}"
        );
    }

    #[test]
    fn an_absent_plugin_that_only_scores_is_a_warning() {
        const NUMA: &str = "NodeResourceTopologyMatch";
        let without_filter =
            json!({"multiPoint": enabled(&[NUMA]), "filter": {"disabled": [{"name": NUMA}]}});
        for (plugins, warning) in [
            (json!({"score": enabled(&[NUMA])}), "ignored: Berth has no NodeResourceTopologyMatch plugin"),
            (without_filter, "ignored: Berth has no NodeResourceTopologyMatch plugin"),
            (json!({"multiPoint": enabled(&["Peaks"])}), "ignored: Berth has no Peaks plugin"),
            (json!({"score": enabled(&["VolumeBinding"])}), "ignored: VolumeBinding does not score in Berth"),
        ] {
            assert_eq!(warnings(json!({"plugins": plugins})), [warning]);
        }
    }

    #[test]
    fn the_extension_points_for_pod_groups_are_read() {
        let plugins = json!({
            "placementGenerate": enabled(&["TopologyPlacementGenerator"]),
            "placementScore": enabled(&["NodeResourcesFit"]),
            "podGroupPostFilter": enabled(&["DefaultPreemption"]),
        });
        assert_eq!(
            warnings(json!({"plugins": plugins})),
            ["ignored: Berth has no TopologyPlacementGenerator plugin"]
        );
    }

    #[test]
    fn coscheduling_takes_the_arguments_of_every_release_with_a_warning() {
        for key in [
            "permitWaitingTimeSeconds",
            "podGroupRejectPercentage",
            "deniedPGExpirationTimeSeconds",
            "kubeMaster",
        ] {
            let warnings = warnings(json!({"pluginConfig": [{"name": "Coscheduling", "args": {key: 10}}]}));
            assert!(
                matches!(&warnings[..], [only] if only.starts_with(&format!("{key} is ignored"))),
                "{warnings:?}"
            );
        }
    }
}
