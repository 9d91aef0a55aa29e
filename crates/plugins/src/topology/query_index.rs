//! A map keyed by pod queries, which finds the queries that match a pod without testing them all.

use berth_model::Pod;
use rustc_hash::FxHashMap;

use super::query::{Namespaces, PodQuery, QueryKeys};

type Entry<T> = (PodQuery, T);

/// Buckets by a query's keys and then by the hash of their values. Matching a pod costs one hash per set of keys.
pub(super) struct QueryIndex<T> {
    by_keys: FxHashMap<QueryKeys, FxHashMap<u64, Vec<Entry<T>>>>,
}

impl<T> Default for QueryIndex<T> {
    fn default() -> Self {
        Self { by_keys: FxHashMap::default() }
    }
}

impl<T> QueryIndex<T> {
    pub(super) fn get(&self, query: &PodQuery) -> Option<&T> {
        let bucket = self.by_keys.get(&query.keys)?.get(&query.value_hash)?;
        bucket.iter().find(|(other, _)| other == query).map(|(_, value)| value)
    }

    pub(super) fn get_or_insert_with(&mut self, query: &PodQuery, new: impl FnOnce() -> T) -> &mut T {
        let bucket = self.by_keys.entry(query.keys.clone()).or_default().entry(query.value_hash).or_default();
        let at = bucket.iter().position(|(other, _)| other == query).unwrap_or_else(|| {
            bucket.reserve_exact(1);
            bucket.push((query.clone(), new()));
            bucket.len() - 1
        });
        &mut bucket[at].1
    }

    pub(super) fn remove(&mut self, query: &PodQuery) {
        let Some(buckets) = self.by_keys.get_mut(&query.keys) else { return };
        let Some(bucket) = buckets.get_mut(&query.value_hash) else { return };
        bucket.retain(|(other, _)| other != query);
        if bucket.is_empty() {
            buckets.remove(&query.value_hash);
        }
        if buckets.is_empty() {
            self.by_keys.remove(&query.keys);
        }
    }

    pub(super) fn retain(&mut self, mut keep: impl FnMut(&PodQuery, &mut T) -> bool) {
        self.by_keys.retain(|_, buckets| {
            buckets.retain(|_, bucket| {
                bucket.retain_mut(|(query, value)| keep(query, value));
                !bucket.is_empty()
            });
            !buckets.is_empty()
        });
    }

    pub(super) fn has_keys(&self, keys: &QueryKeys) -> bool {
        self.by_keys.contains_key(keys)
    }

    pub(super) fn matching(&self, pod: &Pod, namespaces: &Namespaces) -> impl Iterator<Item = &Entry<T>> {
        let buckets = self.by_keys.iter().filter_map(|(keys, buckets)| buckets.get(&keys.value_hash(pod)?));
        buckets.flatten().filter(|(query, _)| query.matches(pod, namespaces))
    }

    pub(super) fn matching_mut(
        &mut self,
        pod: &Pod,
        namespaces: &Namespaces,
    ) -> impl Iterator<Item = &mut T> {
        let buckets =
            self.by_keys.iter_mut().filter_map(|(keys, buckets)| buckets.get_mut(&keys.value_hash(pod)?));
        buckets.flatten().filter(|(query, _)| query.matches(pod, namespaces)).map(|(_, value)| value)
    }
}
