//! A map keyed by pod queries, which finds the queries that match a pod without testing them all.

use std::rc::Rc;

use berth_model::Pod;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    anchor::{Anchor, AnchorMap},
    query::{Namespaces, PodQuery},
};

/// Rises with each query that is inserted.
type Id = u64;

/// Files each query under the one of its anchors that the fewest other queries share.
pub(crate) struct QueryIndex<T> {
    ids: FxHashMap<Rc<PodQuery>, Id>,
    entries: FxHashMap<Id, Entry<T>>,
    by_anchor: AnchorMap<FxHashSet<Id>>,
    next_id: Id,
}

struct Entry<T> {
    query: Rc<PodQuery>,
    anchor: Anchor,
    value: T,
}

impl<T> Default for QueryIndex<T> {
    fn default() -> Self {
        let (ids, entries, by_anchor) = Default::default();
        Self { ids, entries, by_anchor, next_id: 0 }
    }
}

impl<T> QueryIndex<T> {
    pub(super) fn is_empty(&self) -> bool {
        self.ids.is_empty()
    }

    pub(super) fn queries(&self) -> impl Iterator<Item = &PodQuery> {
        self.ids.keys().map(Rc::as_ref)
    }

    pub(super) fn get(&self, query: &PodQuery) -> Option<&T> {
        Some(&self.entries.get(self.ids.get(query)?)?.value)
    }

    pub(super) fn get_mut(&mut self, query: &PodQuery) -> Option<&mut T> {
        Some(&mut self.entries.get_mut(self.ids.get(query)?)?.value)
    }

    pub(crate) fn get_or_insert_with(&mut self, query: &PodQuery, new: impl FnOnce() -> T) -> &mut T {
        let id = self.ids.get(query).copied().unwrap_or(self.next_id);
        let entry = self.entries.entry(id).or_insert_with(|| {
            let sharers = |anchor: &Anchor| self.by_anchor.under(anchor).map(FxHashSet::len).sum();
            let (anchor, query) = (query.best_anchor(sharers), Rc::new(query.clone()));
            for &hash in &anchor.hashes {
                self.by_anchor.get_or_insert(&anchor.key, anchor.parts).entry(hash).or_default().insert(id);
            }
            self.ids.insert(query.clone(), id);
            self.next_id += 1;
            Entry { query, anchor, value: new() }
        });
        &mut entry.value
    }

    pub(crate) fn remove(&mut self, query: &PodQuery) {
        let Some(id) = self.ids.remove(query) else { return };
        let Some(Entry { anchor, .. }) = self.entries.remove(&id) else { return };
        let buckets = self.by_anchor.get_or_insert(&anchor.key, anchor.parts);
        for hash in &anchor.hashes {
            if buckets.get_mut(hash).is_some_and(|ids| ids.remove(&id) && ids.is_empty()) {
                buckets.remove(hash);
            }
        }
        if buckets.is_empty() {
            self.by_anchor.remove(&anchor);
        }
    }

    pub(super) fn retain(&mut self, mut keep: impl FnMut(&PodQuery, &mut T) -> bool) {
        let dropped =
            |Entry { query, value, .. }: &mut Entry<T>| (!keep(query, value)).then(|| query.clone());
        for query in self.entries.values_mut().filter_map(dropped).collect::<Vec<_>>() {
            self.remove(&query);
        }
    }

    /// The queries that the pod must be tested against, oldest first.
    fn candidates(&self, pod: &Pod) -> Vec<Id> {
        let mut ids = Vec::new();
        if !self.is_empty() {
            self.by_anchor.visit_pod(pod, |bucket| ids.extend(bucket));
            ids.sort_unstable();
            ids.dedup();
        }
        ids
    }

    pub(crate) fn matching(
        &self,
        pod: &Pod,
        namespaces: &Namespaces,
    ) -> impl Iterator<Item = (&PodQuery, &T)> {
        let entries = self.candidates(pod).into_iter().filter_map(|id| self.entries.get(&id));
        entries.filter(|it| it.query.matches(pod, namespaces)).map(|it| (&*it.query, &it.value))
    }

    /// Updates the value of each query that matches the pod. Returns how many queries it tested.
    pub(super) fn update_matching(
        &mut self,
        pod: &Pod,
        namespaces: &Namespaces,
        mut update: impl FnMut(&mut T),
    ) -> usize {
        let candidates = self.candidates(pod);
        for id in &candidates {
            if let Some(entry) = self.entries.get_mut(id)
                && entry.query.matches(pod, namespaces)
            {
                update(&mut entry.value);
            }
        }
        candidates.len()
    }
}

#[cfg(test)]
mod tests {
    use berth_model::PodAffinityTerm;
    use fastrand::Rng;
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::pod;

    fn query(term: Value) -> PodQuery {
        let term: PodAffinityTerm = serde_json::from_value(term).unwrap();
        PodQuery::of_terms(&pod("owner").to_pod(), &[term]).unwrap()
    }

    #[test]
    fn a_pod_is_tested_only_against_the_queries_that_name_its_labels() {
        let terms: [fn(&str) -> Value; 5] = [
            |n| json!({"labelSelector": {"matchExpressions": [{"key": "app", "operator": "In", "values": [n, "b"]}]}}),
            |n| json!({"labelSelector": {"matchExpressions": [{"key": n, "operator": "Exists"}]}}),
            |n| json!({"labelSelector": {"matchLabels": {"a-team": "red", "app": n}}}),
            |n| json!({"labelSelector": {"matchLabels": {n: "yes"}}}),
            |n| json!({"labelSelector": {"matchLabels": {"a-team": "red"}}, "namespaces": [n, "shop"]}),
        ];
        let pod = pod("a").namespace("7").label("a-team", "red").label("app", "7").label("7", "yes").to_pod();
        let at_home = Pod { key: berth_model::Key::new("default", "a"), ..pod.clone() };
        for term in terms {
            let mut index = QueryIndex::default();
            (0..200).for_each(|n| *index.get_or_insert_with(&query(term(&n.to_string())), || ()));
            let tested = index.candidates(&pod).len() + index.candidates(&at_home).len();
            assert!((1..=2).contains(&tested), "{tested} for {}", term("n"));
        }
    }

    #[test]
    fn it_finds_exactly_the_queries_that_match_and_keeps_nothing_of_removed_ones() {
        let (mut rng, namespaces, mut found) = (Rng::with_seed(1), Namespaces::default(), 0);
        let names = |rng: &mut Rng| {
            let most = if rng.bool() { 3 } else { 24 };
            (0..rng.u8(..most)).map(|_| rng.u8(..most).to_string()).collect::<Vec<_>>()
        };
        let random_query = |_| {
            let rule = |_| {
                let operator = ["In", "NotIn", "Exists", "DoesNotExist"][rng.usize(..4)];
                json!({"key": rng.u8(..3).to_string(), "operator": operator, "values": names(&mut rng)})
            };
            let mut rules: Vec<_> = (0..3).map(rule).collect();
            rules.truncate(rng.usize(..=3));
            query(json!({
                "labelSelector": {"matchExpressions": rules},
                "namespaces": names(&mut rng),
                "namespaceSelector": (rng.u8(..4) == 0).then(|| json!({})),
            }))
        };
        let queries: Vec<_> = (0..300).map(random_query).collect();
        let mut index = QueryIndex::default();
        queries.iter().for_each(|query| *index.get_or_insert_with(query, || ()));
        for _ in 0..100 {
            let [namespace, key, value, other] = [(); 4].map(|()| rng.u8(..3).to_string());
            let pod = pod("a").namespace(&namespace).label(&key, &value).label("0", &other).to_pod();
            let expected = index.queries().filter(|query| query.matches(&pod, &namespaces)).count();
            assert_eq!(index.matching(&pod, &namespaces).count(), expected);
            found += expected;
        }
        assert!(found > 1000, "too easy: {found} matches");
        queries.iter().for_each(|query| index.remove(query));
        assert!(index.entries.is_empty() && index.by_anchor.is_empty());
    }
}
