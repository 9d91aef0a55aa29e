//! Counts evictions by their cause and the victim's namespace.

use std::collections::HashSet;

use berth_engine::Eviction;
use berth_model::Text;
use prometheus_client::{
    metrics::{counter::Counter, family::Family},
    registry::Registry,
};

use super::exposition::LabelSet;

/// A counter's series is never removed, so namespaces after this many share one.
const MOST_NAMESPACES: usize = 1000;
/// No namespace can have this name.
const OTHER_NAMESPACES: &str = "_other";

#[derive(Default)]
pub(crate) struct Evictions {
    done: Family<LabelSet<2>, Counter>,
    reported: Family<LabelSet<2>, Counter>,
    namespaces: HashSet<Text>,
}

impl Evictions {
    pub(super) fn registered_in(registry: &mut Registry) -> Self {
        let this = Self::default();
        registry.register("berth_evictions", "Pods that were evicted", this.done.clone());
        let help = "Pods that would have been evicted, in shadow mode or under reportOnly";
        registry.register("berth_dry_run_evictions", help, this.reported.clone());
        this
    }

    pub(crate) fn count(&mut self, Eviction { victim, cause, is_done, .. }: &Eviction) {
        if self.namespaces.len() < MOST_NAMESPACES {
            self.namespaces.insert(victim.key.namespace.clone());
        }
        let namespace = self.namespaces.get(&victim.key.namespace).map_or(OTHER_NAMESPACES, Text::as_str);
        let family = if *is_done { &self.done } else { &self.reported };
        family.get_or_create(&[("cause", cause.name().into()), ("namespace", namespace.into())]).inc();
    }
}

#[cfg(test)]
mod tests {
    use berth_engine::EvictionCause;
    use berth_model::{Key, Pod};

    use super::*;

    #[test]
    fn namespaces_past_the_limit_share_a_series_and_none_is_lost() {
        let mut registry = Registry::default();
        let mut evictions = Evictions::registered_in(&mut registry);
        for namespace in (0..MOST_NAMESPACES + 3).chain([0]) {
            let victim = Pod { key: Key::new(namespace.to_string(), "a"), ..Pod::default() }.into();
            evictions.count(&Eviction {
                victim,
                beneficiary: None,
                cause: EvictionCause::Move,
                is_done: true,
            });
        }
        let mut text = String::new();
        prometheus_client::encoding::text::encode_registry(&mut text, &registry).unwrap();
        assert_eq!(text.lines().filter(|line| !line.starts_with('#')).count(), MOST_NAMESPACES + 1);
        assert!(text.contains(r#"berth_evictions_total{cause="move",namespace="_other"} 3"#));
        assert!(text.contains(r#"berth_evictions_total{cause="move",namespace="0"} 2"#));
    }
}
