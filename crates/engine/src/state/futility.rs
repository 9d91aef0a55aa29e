//! Long searches for victims that found none.
//!
//! Such a search lifts every lesser pod in the cluster. If each replica of a large job made its own whenever a
//! pod ended, nothing of lower priority would be scheduled again, so replicas share one for a moment.

use berth_model::Pod;
use jiff::{SignedDuration, Timestamp};

use crate::Changes;

/// A search that lifted fewer pods is cheap enough to repeat.
const WORTH_SHARING: usize = 1000;
/// About ten times what the search took: a second for 100,000 pods.
const LIFE_PER_LIFTED_POD: SignedDuration = SignedDuration::from_micros(10);

/// What could yet make evicting worth while. A node reports only its first failing filter, so the pod's own
/// reasons do not tell.
#[derive(Clone, Debug, Default)]
pub struct Hindrance {
    pub(crate) cured_by: Changes,
    pub(crate) expires: Option<Timestamp>,
}

#[derive(Default)]
pub(crate) struct Futility {
    searches: Vec<Search>,
}

struct Search {
    pod: Pod,
    hindrance: Hindrance,
    until: Timestamp,
    /// What has happened since.
    missed: Changes,
}

/// The replicas of one controller may differ in labels, such as a Job's index.
fn are_replicas(a: &Pod, b: &Pod) -> bool {
    fn shape(pod: &Pod) -> impl PartialEq {
        (&pod.spec, &pod.key.namespace, &pod.scheduler, &pod.owner, &pod.annotations, &pod.volumes)
    }
    shape(a) == shape(b) && (a.owner.is_some() || a.labels == b.labels)
}

impl Futility {
    pub(crate) fn record(&mut self, pod: &Pod, hindrance: &Hindrance, lifted: usize, now: Timestamp) {
        self.searches.retain(|search| now < search.until);
        if lifted >= WORTH_SHARING {
            let until = now + LIFE_PER_LIFTED_POD * i32::try_from(lifted).unwrap_or(i32::MAX);
            let (pod, hindrance) = (pod.clone(), hindrance.clone());
            self.searches.push(Search { pod, hindrance, until, missed: Changes::empty() });
        }
    }

    pub(crate) fn note(&mut self, changes: Changes) {
        self.searches.iter_mut().for_each(|search| search.missed |= changes);
    }

    /// A replica's result. If that may be out of date, it expires when the pod may search for itself.
    pub(crate) fn shared_with(&self, pod: &Pod, now: Timestamp) -> Option<Hindrance> {
        let Search { hindrance, until, missed, .. } =
            self.searches.iter().find(|search| now < search.until && are_replicas(&search.pod, pod))?;
        let is_stale = missed.intersects(hindrance.cured_by);
        let expires = if is_stale { Some(*until) } else { hindrance.expires.map(|at| at.max(*until)) };
        Some(Hindrance { expires, ..*hindrance })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_search_serves_replicas_for_a_moment_and_has_them_look_again_only_after_a_change_that_matters() {
        let (mut futility, pod, now) = (Futility::default(), Pod::default(), Timestamp::UNIX_EPOCH);
        let hindrance = Hindrance { cured_by: Changes::POD_REMOVED, expires: None };
        futility.record(&pod, &hindrance, WORTH_SHARING - 1, now);
        assert!(futility.shared_with(&pod, now).is_none());

        futility.record(&pod, &hindrance, 100_000, now);
        let later = now + SignedDuration::from_secs(1);
        futility.note(Changes::POD_STATUS);
        assert_eq!(futility.shared_with(&pod, now).unwrap().expires, None);
        futility.note(Changes::POD_REMOVED);
        assert_eq!(futility.shared_with(&pod, now).unwrap().expires, Some(later));
        assert!(futility.shared_with(&pod, later).is_none());

        let stranger = Pod { labels: [("app", "other")].into_iter().collect(), ..pod };
        assert!(futility.shared_with(&stranger, now).is_none());
    }
}
