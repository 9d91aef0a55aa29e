//! Keeping the queue in step with what the watches show.

use berth_model::{Key, Kind, Object};
use jiff::{SignedDuration, Timestamp};

use super::{engine::Engine, protocol::Action};
use crate::{framework::ClusterEvents, queue::Task, state::Changes};

/// It looks at every gang, so changes are collected for this long.
const RECONCILE_GANGS_WITHIN: SignedDuration = SignedDuration::from_millis(250);

impl Engine {
    pub(super) fn apply(&mut self, object: Object, now: Timestamp) {
        let (kind, key) = (object.kind(), object.key());
        self.writes.observe(kind, &key, Some(object.version()), &mut self.work);
        match object {
            Object::Pod(pod) if self.is_shadow => self.observe_as_shadow(pod, now),
            _ => self.planner.apply(object, now),
        }
        if kind == Kind::POD && !self.is_shadow {
            self.update_queue(&key, now);
        }
    }

    pub(super) fn delete(&mut self, kind: Kind, key: &Key, now: Timestamp) {
        self.writes.observe(kind, key, None, &mut self.work);
        self.planner.delete(kind, key, now);
        if kind == Kind::POD {
            self.queue.remove(key, &mut self.work);
            self.shadow.forget(key);
        }
    }

    /// Queues work for the nodes, bookings, refused pods and gangs that the latest changes concern.
    pub(super) fn requeue_for_changes(&mut self, now: Timestamp) {
        let Changes { events, has_freed_room, nodes, gangs, unbooked } = self.planner.state.take_changes();
        if has_freed_room {
            self.teams.room_freed();
        }
        if events.contains(ClusterEvents::OBJECT) {
            self.queue.booked().for_each(|key| self.work.push(Task::Advance(key)));
        }
        for node in nodes.iter() {
            self.work.push(Task::Reconcile(node));
            for booked in self.planner.cluster().booked_on(node) {
                self.queue.revisit(booked, &mut self.work);
            }
        }
        // A pod that has had no attempt yet may still use what is reserved for it.
        for key in unbooked.iter().filter_map(|pod| self.queue.key_of(pod)) {
            if self.queue.get(key).is_some_and(|queued| queued.attempts > 0) {
                self.work.push(Task::Unreserve(key));
            }
        }
        self.queue.observe(events, &mut self.work);
        gangs.iter().for_each(|gang| self.requeue_gang(gang));
        if !gangs.is_empty() || events.contains(ClusterEvents::OBJECT) {
            self.work.push_by(Task::ReconcileGangs, now + RECONCILE_GANGS_WITHIN);
        }
    }

    /// Adds, updates or removes a pod that has just been observed.
    fn update_queue(&mut self, pod: &Key, now: Timestamp) {
        let Some(pod) = self.planner.cluster().pod(pod).cloned() else { return };
        let is_ours = self.planner.cluster().serves(&pod);
        let waits = is_ours && pod.node.is_none() && pod.is_active();

        if let Some(key) = self.queue.key_of(&pod.key)
            && let Some(queued) = self.queue.get_mut(key)
            && queued.pod.uid == pod.uid
        {
            let old = std::mem::replace(&mut queued.pod, pod.clone());
            if waits && old.gated == pod.gated {
                // An older condition of ours may have landed after the newest was judged not to need a write.
                if queued.booking.is_none()
                    && (&old.scheduled, &old.nominated) != (&pod.scheduled, &pod.nominated)
                {
                    queued.status.repeat();
                    self.work.push_by(Task::UpdateStatus(key), now);
                }
                if old.nominated != pod.nominated {
                    self.resume_evictions(&pod.key);
                }
                // Our own status write changes none of these, and so does not requeue the pod.
                if (&old.spec, &old.labels, &old.annotations, old.annotation_bytes, &old.unreadable)
                    != (&pod.spec, &pod.labels, &pod.annotations, pod.annotation_bytes, &pod.unreadable)
                {
                    self.queue.revisit(&pod.key, &mut self.work);
                }
                return;
            }
            if queued.booking.as_ref().is_some_and(|booking| booking.may_have_bound(&pod)) {
                self.record_scheduled(key, now);
            } else if pod.node.is_some() {
                self.actions.push(Action::BoundByAnother(pod.clone()));
            }
        }
        self.queue.remove(&pod.key, &mut self.work);
        if waits {
            self.queue.insert(pod, now, &mut self.work);
        }
    }
}
