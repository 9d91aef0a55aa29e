//! kube-scheduler's extenders: their filter and prioritize verbs.

mod config;
mod replies;

use std::sync::Arc;

use berth_engine::{
    Advice, Affects, Body, Cluster, CycleContext, Extender, ExtenderError, ExtensionPoints, NodeSet, Plugin,
    PodClass, Question, Server, Watch,
};
use berth_model::{Key, Kind, OtherObject, Pod, Text};
use config::ExtenderConfig;
pub(crate) use config::refuse_managers_of;
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::http::node_names;
use crate::{
    config::{Args, Built},
    index::{decode, replace},
};

/// A second watch of nodes. Its different name makes them arrive as full JSON, not as the engine's reduced `Node`.
const FULL_NODE: Kind = Kind { name: "whole Node", ..Kind::NODE };

#[derive(Default)]
struct Extenders {
    extenders: Vec<(ExtenderConfig, Arc<Server>)>,
    /// Each node's JSON, by name. Empty unless some extender is not `nodeCacheCapable`.
    full_nodes: FxHashMap<Text, String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Verb {
    Filter,
    Prioritize,
}

pub(crate) fn build(args: &[Args]) -> Built {
    let mut plugin = Extenders::default();
    for (position, extender) in ExtenderConfig::read_all(args)?.into_iter().enumerate() {
        let server = extender.server(position, &args[0])?;
        plugin.extenders.push((extender, server));
    }
    Ok(Box::new(plugin))
}

impl Extenders {
    /// Every call that a pod needs, in order: each filter sees only what those before it passed.
    fn calls<'a>(
        &'a self,
        pod: &'a Pod,
    ) -> impl Iterator<Item = (Verb, &'a String, &'a ExtenderConfig, &'a Arc<Server>)> {
        [Verb::Filter, Verb::Prioritize].into_iter().flat_map(move |verb| {
            let interested = self.extenders.iter().filter(|(extender, _)| extender.is_interested_in(pod));
            let calls = interested.map(move |(extender, server)| match verb {
                Verb::Filter => (verb, &extender.filter_verb, extender, server),
                Verb::Prioritize => (verb, &extender.prioritize_verb, extender, server),
            });
            calls.filter(|(_, path, ..)| !path.is_empty())
        })
    }

    /// The end of the `ExtenderArgs` JSON, after its `Pod` key.
    fn node_arguments(&self, extender: &ExtenderConfig, nodes: &[Text]) -> String {
        if extender.node_cache_capable {
            return format!(r#","Nodes":null,"NodeNames":{}}}"#, json!(nodes));
        }
        // A node that the `FULL_NODE` watch has not delivered yet is sent with only its name.
        let bare = |name| json!({"metadata": {"name": name}}).to_string();
        let whole: Vec<_> = nodes
            .iter()
            .map(|name| self.full_nodes.get(name).cloned().unwrap_or_else(|| bare(name)))
            .collect();
        format!(r#","Nodes":{{"metadata":{{}},"items":[{}]}},"NodeNames":null}}"#, whole.join(","))
    }
}

impl Plugin for Extenders {
    fn extension_points(&self) -> ExtensionPoints<'_> {
        ExtensionPoints { extender: Some(self), ..Default::default() }
    }

    fn watches(&self) -> Vec<Watch> {
        let uncached = self.extenders.iter().filter(|(extender, _)| !extender.node_cache_capable);
        uncached.map(|_| Watch { kind: FULL_NODE, namespace: None }).collect()
    }

    fn object_changed(
        &mut self,
        _: &Cluster,
        kind: Kind,
        key: &Key,
        node: Option<&OtherObject>,
    ) -> Result<Affects, String> {
        if kind == FULL_NODE {
            replace(&mut self.full_nodes, &key.name, decode::<Value>(node)?.map(|node| node.to_string()));
        }
        Ok(Affects::Nothing)
    }

    fn classify(&self, _: &Pod, _: usize, class: &mut PodClass) {
        let managed = self.extenders.iter().flat_map(|(extender, _)| &extender.managed_resources);
        class
            .ignored_resources
            .extend(managed.filter(|it| it.ignored_by_scheduler).map(|it| it.name.clone()));
    }
}

impl Extender for Extenders {
    fn filter_questions(&self, pod: &Pod) -> usize {
        self.calls(pod).filter(|(verb, ..)| *verb == Verb::Filter).count()
    }

    fn servers(&self) -> Vec<Arc<Server>> {
        self.extenders.iter().map(|(_, server)| server.clone()).collect()
    }

    fn ask(&self, cycle: &CycleContext, feasible: &NodeSet, answered: usize) -> Option<Question> {
        let (verb, path, extender, server) = self.calls(cycle.pod).nth(answered)?;
        if verb == Verb::Prioritize && feasible.len() == 1 {
            return None;
        }
        let nodes = node_names(cycle, feasible);
        let (name, weight, is_needed) =
            (server.name.clone(), extender.weight, verb == Verb::Filter && !extender.ignorable);
        Some(Question {
            server: server.clone(),
            path: format!("/{}", path.trim_start_matches('/')),
            content_type: "application/json",
            body: Body::AroundPod(r#"{"Pod":"#.into(), self.node_arguments(extender, &nodes)),
            read: Box::new(move |reply| {
                let advice = reply.and_then(|reply| match verb {
                    Verb::Filter => replies::filter(reply, nodes),
                    Verb::Prioritize => replies::priorities(reply, weight),
                });
                advice.unwrap_or_else(|cause| {
                    Advice::error(match is_needed {
                        true => ExtenderError::Fatal(format!("Asking {name} failed: {cause}")),
                        false => ExtenderError::Ignored(format!("Going on without {name}: {cause}")),
                    })
                })
            }),
        })
    }
}
