//! Keeps one copy of equal values, such as the spec of replicas.

use std::{hash::Hash, sync::Arc};

use rustc_hash::FxHashSet;

pub(super) struct Interner<T: ?Sized> {
    values: FxHashSet<Arc<T>>,
    /// Sweeping each time the set doubles keeps memory bounded under churn, at a constant cost per value.
    sweep_at: usize,
}

impl<T: ?Sized> Default for Interner<T> {
    fn default() -> Self {
        Self { values: FxHashSet::default(), sweep_at: 0 }
    }
}

impl<T: ?Sized + Eq + Hash> Interner<T> {
    /// Points `value` at the copy that others use.
    pub(super) fn share(&mut self, value: &mut Arc<T>) {
        if let Some(shared) = self.values.get(&**value) {
            *value = shared.clone();
            return;
        }
        if self.values.len() >= self.sweep_at {
            self.values.retain(|value| Arc::strong_count(value) > 1);
            self.sweep_at = 2 * self.values.len() + 64;
        }
        self.values.insert(value.clone());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_values_are_shared_and_unused_ones_are_forgotten() {
        let mut interner = Interner::default();
        let (mut first, mut second) = (Arc::new(0), Arc::new(0));
        interner.share(&mut first);
        for churn in 1..10_000 {
            interner.share(&mut Arc::new(churn));
        }
        interner.share(&mut second);
        assert!(Arc::ptr_eq(&first, &second));
        assert!(interner.values.len() < 100);
    }
}
