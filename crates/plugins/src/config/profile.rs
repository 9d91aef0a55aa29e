//! One profile of a `KubeSchedulerConfiguration`, and which plugins it turns on.

use std::collections::BTreeMap;

use berth_model::{
    Text,
    tree::{Fault, Step},
};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::Entry;
use crate::registry::{ABSENT, BUILT_IN, PLUGINS};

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
    /// The file's top-level list.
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

/// In the order applied. Only the first four choose anything: a plugin's other steps follow its filter and score.
const EXTENSION_POINTS: [&str; 13] = [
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
];

/// Plugin names that are on, with their weights.
type Switches = BTreeMap<&'static str, u32>;

#[derive(Default)]
pub(super) struct Choice {
    pub(super) filters: Switches,
    pub(super) scorers: Switches,
    post_filters: Switches,
    /// The names that the profile itself lists as filters.
    pub(super) listed_filters: Vec<&'static str>,
    /// By the name that they were given under, with their path in the file.
    pub(super) args: BTreeMap<&'static str, (Vec<Step>, Value)>,
}

impl Choice {
    pub(super) fn filters(&self, entry: &Entry) -> bool {
        let is_on = |switches: &Switches| entry.all_names().any(|name| switches.contains_key(name));
        entry.always_on
            || (entry.filters && is_on(&self.filters))
            || (entry.post_filters && is_on(&self.post_filters))
    }

    pub(super) fn weight(&self, entry: &Entry) -> Option<u32> {
        entry.weight.and(entry.all_names().filter_map(|name| self.scorers.get(name).copied()).max())
    }

    fn switches(&mut self, point: &str) -> Vec<&mut Switches> {
        match point {
            "multiPoint" => vec![&mut self.filters, &mut self.scorers, &mut self.post_filters],
            "postFilter" => vec![&mut self.post_filters],
            "filter" => vec![&mut self.filters],
            "score" => vec![&mut self.scorers],
            _ => Vec::new(),
        }
    }
}

impl ProfileConfig {
    pub fn name(&self) -> Text {
        if self.scheduler_name.is_empty() { "berth".into() } else { self.scheduler_name.clone() }
    }

    pub(super) fn choose(&self, warnings: &mut Vec<Fault>) -> Result<Choice, Fault> {
        let root = ["profiles".into(), self.position.into()];
        let mut ignored = Vec::new();
        if self.percentage_of_nodes_to_score.is_some_and(|percentage| percentage != 100) {
            ignored
                .push(Fault::new("ignored: every feasible node is scored").under("percentageOfNodesToScore"));
        }
        let mut choice = Choice::default();
        self.switch(&mut choice, &mut ignored).map_err(|fault| fault.under_path(&root))?;
        self.collect_args(&root, &mut choice, &mut ignored).map_err(|fault| fault.under_path(&root))?;
        for warning in ignored {
            if !warnings.iter().any(|other| other.cause == warning.cause) {
                warnings.push(warning.under_path(&root));
            }
        }
        Ok(choice)
    }

    fn switch(&self, choice: &mut Choice, warnings: &mut Vec<Fault>) -> Result<(), Fault> {
        if let Some(point) = self.plugins.keys().find(|point| !EXTENSION_POINTS.contains(&point.as_str())) {
            return Err(Fault::unknown("extension point", point, EXTENSION_POINTS)
                .under(&**point)
                .under("plugins"));
        }
        let has_args =
            |entry: &Entry| entry.all_names().any(|name| self.plugin_config.iter().any(|it| it.name == name));
        for entry in PLUGINS.iter().filter(|entry| !entry.opt_in || has_args(entry)) {
            for switches in choice.switches("multiPoint") {
                switches.extend(entry.names.iter().map(|&name| (name, entry.weight.unwrap_or(1))));
            }
        }
        for point in EXTENSION_POINTS {
            let Some(Some(set)) = self.plugins.get(point) else { continue };
            let path = |list: &str, index: usize| ["plugins".into(), point.into(), list.into(), index.into()];
            for (index, PluginName { name, .. }) in set.disabled.iter().enumerate() {
                if name == "*" {
                    choice.switches(point).into_iter().for_each(Switches::clear);
                } else if let Some((entry, name)) = find(name, &path("disabled", index), &mut Vec::new())? {
                    let whole = entry.former_names.contains(&name);
                    let goes = |on: &str| on == name || (whole && entry.names.contains(&on));
                    choice
                        .switches(point)
                        .into_iter()
                        .for_each(|switches| switches.retain(|on, _| !goes(on)));
                }
            }
            for (index, PluginName { name, weight }) in set.enabled.iter().enumerate() {
                let Some((entry, name)) = find(name, &path("enabled", index), warnings)? else { continue };
                if (point == "filter" && !entry.filters) || (point == "score" && entry.weight.is_none()) {
                    return Err(Fault::new(format_args!("{name} does not {point}"))
                        .under_path(&path("enabled", index)));
                }
                choice.listed_filters.extend(matches!(point, "filter" | "multiPoint").then_some(name));
                for switches in choice.switches(point) {
                    // As upstream has it, listing a plugin without a weight gives it weight 1.
                    let weight = (*weight).max(1);
                    switches.insert(name, weight);
                    switches
                        .iter_mut()
                        .filter(|(on, _)| entry.names.contains(on))
                        .for_each(|(_, w)| *w = weight);
                }
            }
        }
        Ok(())
    }

    fn collect_args(
        &self,
        root: &[Step],
        choice: &mut Choice,
        warnings: &mut Vec<Fault>,
    ) -> Result<(), Fault> {
        for (index, PluginConfig { name, args }) in self.plugin_config.iter().enumerate() {
            let path = ["pluginConfig".into(), index.into()];
            let Some((_, name)) = find(name, &path, warnings)? else { continue };
            let mut args = args.clone();
            args.retain(|key, _| key != "apiVersion" && key != "kind");
            if choice.args.insert(name, ([root, &path, &["args".into()]].concat(), args.into())).is_some() {
                return Err(Fault::new(format_args!("{name} is configured twice")).under_path(&path));
            }
        }
        Ok(())
    }
}

/// The plugin of this name; `None` for one of upstream's that has no counterpart.
fn find(
    name: &str,
    path: &[Step],
    warnings: &mut Vec<Fault>,
) -> Result<Option<(&'static Entry, &'static str)>, Fault> {
    let nameable =
        || PLUGINS.iter().filter(|entry| !entry.always_on).flat_map(|e| e.all_names().map(move |n| (e, n)));
    let found = nameable().find(|&(_, known)| known == name);
    if ABSENT.contains(&name) {
        warnings.push(Fault::new(format_args!("ignored: Berth has no {name} plugin")).under_path(path));
    } else if found.is_none() && !BUILT_IN.contains(&name) {
        let known = nameable().map(|(_, known)| known).chain(BUILT_IN.iter().chain(ABSENT).copied());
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
            "pluginConfig": [{"name": "NodeLabel", "args": {"presentLabels": []}}],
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
}
