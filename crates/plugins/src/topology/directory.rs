//! Values filed under queries, so that those which concern a pod are found without trying them all.

use berth_model::Pod;
use rustc_hash::FxHashMap;

use super::query::{Namespaces, Query, Shape};

/// Looking a pod up costs one hash for each shape.
pub(super) struct Directory<T> {
    shapes: FxHashMap<Shape, FxHashMap<u64, Vec<(Query, T)>>>,
}

impl<T> Default for Directory<T> {
    fn default() -> Self {
        Self { shapes: FxHashMap::default() }
    }
}

impl<T> Directory<T> {
    pub(super) fn get(&self, query: &Query) -> Option<&T> {
        let drawer = self.shapes.get(&query.shape)?.get(&query.fingerprint)?;
        drawer.iter().find(|(other, _)| other == query).map(|(_, value)| value)
    }

    pub(super) fn get_or_insert_with(&mut self, query: &Query, new: impl FnOnce() -> T) -> &mut T {
        let drawer =
            self.shapes.entry(query.shape.clone()).or_default().entry(query.fingerprint).or_default();
        let at = drawer.iter().position(|(other, _)| other == query).unwrap_or_else(|| {
            drawer.reserve_exact(1);
            drawer.push((query.clone(), new()));
            drawer.len() - 1
        });
        &mut drawer[at].1
    }

    pub(super) fn remove(&mut self, query: &Query) {
        let Some(drawers) = self.shapes.get_mut(&query.shape) else { return };
        let Some(drawer) = drawers.get_mut(&query.fingerprint) else { return };
        drawer.retain(|(other, _)| other != query);
        if drawer.is_empty() {
            drawers.remove(&query.fingerprint);
        }
        if drawers.is_empty() {
            self.shapes.remove(&query.shape);
        }
    }

    pub(super) fn retain(&mut self, mut keep: impl FnMut(&Query, &mut T) -> bool) {
        self.shapes.retain(|_, drawers| {
            drawers.retain(|_, drawer| {
                drawer.retain_mut(|(query, value)| keep(query, value));
                !drawer.is_empty()
            });
            !drawers.is_empty()
        });
    }

    pub(super) fn has_shape(&self, shape: &Shape) -> bool {
        self.shapes.contains_key(shape)
    }

    pub(super) fn matching(&self, pod: &Pod, namespaces: &Namespaces) -> impl Iterator<Item = &(Query, T)> {
        let drawers = self.shapes.iter().filter_map(|(shape, drawers)| drawers.get(&shape.fingerprint(pod)?));
        drawers.flatten().filter(|(query, _)| query.matches(pod, namespaces))
    }

    pub(super) fn matching_mut(
        &mut self,
        pod: &Pod,
        namespaces: &Namespaces,
    ) -> impl Iterator<Item = &mut T> {
        let drawers =
            self.shapes.iter_mut().filter_map(|(shape, drawers)| drawers.get_mut(&shape.fingerprint(pod)?));
        drawers.flatten().filter(|(query, _)| query.matches(pod, namespaces)).map(|(_, value)| value)
    }
}
