//! kube-scheduler's extenders: their filter and prioritize verbs.

mod config;
mod replies;

use std::sync::Arc;

use berth_engine::{
    Advice, Affects, Body, Cluster, CycleContext, ExtenderError, ExtensionPoints, NodeSet, Plugin, PodClass,
    Question, Server, Watch,
};
use berth_model::{Key, Kind, OtherObject, Pod, Text};
use config::Extender;
pub(crate) use config::refuse_managers_of;
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::names;
use crate::config::{Args, Built};

/// Under another name, nodes arrive as text rather than cut down to what the engine reads.
const WHOLE_NODE: Kind = Kind { name: "whole Node", ..Kind::NODE };

#[derive(Default)]
struct Extenders {
    extenders: Vec<(Extender, Arc<Server>)>,
    /// Kept only for an extender that has no cache of its own.
    whole_nodes: FxHashMap<Text, String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Verb {
    Filter,
    Prioritize,
}

pub(crate) fn build(args: &[Args]) -> Built {
    let mut plugin = Extenders::default();
    for (position, extender) in Extender::read_all(args)?.into_iter().enumerate() {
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
    ) -> impl Iterator<Item = (Verb, &'a String, &'a Extender, &'a Arc<Server>)> {
        [Verb::Filter, Verb::Prioritize].into_iter().flat_map(move |verb| {
            let interested = self.extenders.iter().filter(|(extender, _)| extender.is_interested_in(pod));
            let calls = interested.map(move |(extender, server)| match verb {
                Verb::Filter => (verb, &extender.filter_verb, extender, server),
                Verb::Prioritize => (verb, &extender.prioritize_verb, extender, server),
            });
            calls.filter(|(_, path, ..)| !path.is_empty())
        })
    }

    /// The keys that follow `Pod` in a request.
    fn node_arguments(&self, extender: &Extender, nodes: &[Text]) -> String {
        if extender.node_cache_capable {
            return format!(r#","Nodes":null,"NodeNames":{}}}"#, json!(nodes));
        }
        // The watch of whole nodes may be a moment behind.
        let bare = |name| json!({"metadata": {"name": name}}).to_string();
        let whole: Vec<_> = nodes
            .iter()
            .map(|name| self.whole_nodes.get(name).cloned().unwrap_or_else(|| bare(name)))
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
        uncached.map(|_| Watch { kind: WHOLE_NODE, namespace: None }).collect()
    }

    fn object_changed(
        &mut self,
        _: &Cluster,
        kind: Kind,
        key: &Key,
        node: Option<&OtherObject>,
    ) -> Result<Affects, String> {
        if kind == WHOLE_NODE {
            match node.map(OtherObject::decode::<Value>).transpose().map_err(|fault| fault.to_string())? {
                Some(node) => self.whole_nodes.insert(key.name.clone(), node.to_string()),
                None => self.whole_nodes.remove(&key.name),
            };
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

impl berth_engine::Extender for Extenders {
    fn filters(&self, pod: &Pod) -> bool {
        self.calls(pod).any(|(verb, ..)| verb == Verb::Filter)
    }

    fn servers(&self) -> Vec<Arc<Server>> {
        self.extenders.iter().map(|(_, server)| server.clone()).collect()
    }

    fn ask(&self, cycle: &CycleContext, feasible: &NodeSet, answered: usize) -> Option<Question> {
        let (verb, path, extender, server) = self.calls(cycle.pod).nth(answered)?;
        if verb == Verb::Prioritize && feasible.len() == 1 {
            return None;
        }
        let nodes = names(cycle, feasible);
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
