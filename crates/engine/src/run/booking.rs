//! From a decision to a Binding.
//!
//! The steps are not stored. Whenever something relevant changes, the plugins are asked for the next one, so there
//! is no list of things to undo, and a failure and a restart are the same case.

use std::sync::Arc;

use berth_model::{Kind, Pod};
use jiff::{SignedDuration, Timestamp};

use super::{
    engine::Engine,
    protocol::{Action, AttemptResult, KubeEvent, Outcome, Request},
};
use crate::{
    cluster::Placement,
    framework::{Assignment, BindStep},
    plan::{Group, Placed, pre_bind},
    queue::{Booking, Condition, QueueKey, REPORT_WAIT_AFTER, Task},
};

/// How often a booking whose next step is to wait is filtered again. Every change on its node revisits it, and many
/// bookings may wait on one node.
const RECHECK_EVERY: SignedDuration = SignedDuration::from_secs(1);

/// A Binding that succeeded but that the watch has not shown by then is sent again: an etcd restore may have lost it.
const CONFIRM_WITHIN: SignedDuration = SignedDuration::from_secs(30);

impl Engine {
    pub(super) fn book(&mut self, key: QueueKey, placed: Placed, now: Timestamp) {
        self.planner.state.place(&placed.pod.key, Some(placed.placement()));
        let Placed { node, node_name, assignment, .. } = placed;
        let booking = Booking {
            node,
            node_name,
            assignment,
            since: now,
            checked: now,
            writing: None,
            in_flight: false,
            unsettled: None,
            is_recorded: false,
        };
        self.queue.set_booking(key, Some(booking));
    }

    /// Revisits a booking. It must pass the filters again: its node may have been cordoned or filled.
    /// A gang that has lost a member before its first Binding gives up all its bookings.
    pub(super) fn advance(&mut self, key: QueueKey, now: Timestamp) {
        let Some(queued) = self.queue.get_mut(key) else { return };
        let Some(booking) = queued.booking.as_mut().filter(|booking| !booking.in_flight) else { return };
        // The write's end runs this again, and no step can be taken before it.
        if let Some((kind, object)) = &booking.writing
            && !self.writes.is_free(*kind, object, Task::Advance(key), now, &mut self.work)
        {
            return;
        }
        booking.writing = None;
        let (pod, cluster, due) =
            (queued.pod.clone(), self.planner.cluster(), booking.checked + RECHECK_EVERY);
        if booking.unsettled.as_ref() == Some(&pod.version) {
            return self.repeat_binding(key, &pod, now);
        }
        // A gang's member is always rechecked, since the others count on it.
        if (booking.checked..due).contains(&now) && cluster.gang_of(&pod.key).is_none() {
            match cluster.placement(&pod.key).map(|booked| pre_bind(&self.planner.state, booked, now)) {
                Some(BindStep::Wait { .. }) => return self.work.push_by(Task::Advance(key), due),
                // When a node's lock comes free, all that wait there want it, and the first one's write takes it.
                Some(BindStep::Write(patch))
                    if !self.writes.is_free(
                        patch.kind,
                        &patch.key,
                        Task::Advance(key),
                        now,
                        &mut self.work,
                    ) =>
                {
                    return self.work.push_by(Task::Advance(key), due);
                }
                Some(BindStep::Abort(cause)) => return self.fail(key, "Preparing", &cause, false, now),
                _ => {}
            }
        }
        if let Group::Pod(_) = self.planner.group_of(&pod)
            && let Some(fresh) = self.planner.recheck(&pod, booking.node, now)
        {
            booking.checked = now;
            self.take_bind_step(key, Some(fresh), now);
        } else {
            self.release(key);
            self.work.push(Task::Decide(key));
        }
    }

    /// Sends an unsettled Binding again if we would still send the same. Otherwise writes a condition, so that the
    /// pod's version moves on and the old Binding can no longer land.
    fn repeat_binding(&mut self, key: QueueKey, pod: &Arc<Pod>, now: Timestamp) {
        if !self.may_write(Kind::POD, &pod.key, Task::Advance(key), now) {
            return;
        }
        let booking = self.queue.get(key).and_then(|queued| queued.booking.as_ref());
        let Some((booking, booked)) = booking.zip(self.planner.cluster().placement(&pod.key)) else { return };
        if pre_bind(&self.planner.state, booked, now) == BindStep::Ready
            && self.planner.recheck(pod, booking.node, now).as_ref() == Some(&booking.assignment)
        {
            self.bind(key, now);
        } else {
            // The pod cannot already have a message that names its version, so this one is sure to be written.
            let cause =
                format!("the node has changed since it was sent for version {} of the pod", pod.version);
            self.fail(key, "Binding to", &cause, true, now);
        }
    }

    /// `fresh` replaces the assignment only just before the Binding. Replacing it is a change on the node, so
    /// bookings that wait there would otherwise wake each other for ever.
    pub(super) fn take_bind_step(&mut self, key: QueueKey, fresh: Option<Assignment>, now: Timestamp) {
        let task = Task::Advance(key);
        let Some(queued) = self.queue.get_mut(key) else { return };
        let pod_key = queued.pod.key.clone();
        let (Some(booking), Some(booked)) = (&mut queued.booking, self.planner.cluster().placement(&pod_key))
        else {
            return;
        };
        match pre_bind(&self.planner.state, booked, now) {
            BindStep::Wait { why, until } => {
                if let Some(until) = until {
                    self.work.push_by(task, until);
                }
                let report_at = booking.since + REPORT_WAIT_AFTER;
                if now < report_at {
                    self.work.push_by(task, report_at);
                } else {
                    let condition = Condition::wait(format!(
                        "The pod has room on {} and waits for {why}.",
                        booking.node_name
                    ));
                    self.set_condition(key, condition, now);
                }
            }
            BindStep::Write(patch) => {
                booking.writing = Some((patch.kind, patch.key.clone()));
                if self.may_write(patch.kind, &patch.key, task, now) {
                    self.send(Request::Patch(patch), task);
                }
            }
            BindStep::Abort(cause) => self.fail(key, "Preparing", &cause, false, now),
            BindStep::Reassign(cause) => match fresh {
                Some(fresh) => {
                    self.assign(key, fresh);
                    self.take_bind_step(key, None, now);
                }
                None => self.fail(key, "Preparing", &cause, false, now),
            },
            BindStep::Ready => {
                let fresh = fresh.filter(|fresh| *fresh != booking.assignment);
                queued.status.withdraw();
                if !self.may_write(Kind::POD, &pod_key, task, now) {
                    return;
                }
                if let Some(fresh) = fresh {
                    self.assign(key, fresh);
                    self.take_bind_step(key, None, now);
                } else {
                    self.bind(key, now);
                }
            }
        }
    }

    /// Counts the pod on its node just as it will be counted once bound.
    fn assign(&mut self, key: QueueKey, assignment: Assignment) {
        let Some(queued) = self.queue.get_mut(key) else { return };
        let Some(booking) = &mut queued.booking else { return };
        let pod = Arc::new(assignment.applied_to(&queued.pod));
        booking.assignment = assignment;
        self.planner.state.place(&queued.pod.key, Some(Placement::new(pod, booking.node)));
    }

    fn bind(&mut self, key: QueueKey, now: Timestamp) {
        let Some(queued) = self.queue.get_mut(key) else { return };
        let Some(booking) = &mut queued.booking else { return };
        booking.in_flight = true;
        self.planner.state.cluster.mark_sent(&queued.pod.key, now);
        let (node, annotations) = (booking.node_name.clone(), booking.assignment.for_binding(now));
        let request = Request::Bind { pod: queued.pod.clone(), node, annotations };
        self.send(request, Task::Advance(key));
    }

    pub(super) fn release(&mut self, key: QueueKey) {
        if let Some(queued) = self.queue.get(key) {
            self.planner.state.place(&queued.pod.key, None);
        }
        self.queue.set_booking(key, None);
        self.work.cancel(Task::Advance(key));
        self.work.push(Task::Unreserve(key));
    }

    /// Has the plugins take back what they wrote for a pod that is not booked, one write at a time.
    pub(super) fn unreserve(&mut self, key: QueueKey, now: Timestamp) {
        let task = Task::Unreserve(key);
        if let Some(queued) = self.queue.get(key).filter(|queued| queued.booking.is_none())
            && let Some(patch) = self.planner.unreserve(&queued.pod, now)
            && self.may_write(patch.kind, &patch.key, task, now)
        {
            self.send(Request::Patch(patch), task);
        }
    }

    pub(super) fn booking_written(
        &mut self,
        key: QueueKey,
        request: &Request,
        outcome: Outcome,
        now: Timestamp,
    ) {
        let Some(queued) = self.queue.get_mut(key) else { return };
        let Some(booking) = &mut queued.booking else { return };
        let is_binding = matches!(request, Request::Bind { .. });
        if let Request::Bind { pod, .. } = request {
            booking.in_flight = false;
            // A conflict may be with this very Binding, if a proxy sent it twice.
            if !matches!(outcome, Outcome::Refused(_)) {
                booking.unsettled = Some(pod.version.clone());
            }
        }
        let doing = if is_binding { "Binding to" } else { "Preparing" };
        match outcome {
            Outcome::Done if is_binding => {
                self.work.delay_until(Task::Advance(key), now + CONFIRM_WITHIN);
                self.record_scheduled(key, now);
            }
            Outcome::Done | Outcome::Stale(_) => {}
            Outcome::Refused(cause) => self.fail(key, doing, &cause, false, now),
            Outcome::Unknown(cause) => self.fail(key, doing, &cause, true, now),
        }
    }

    /// Backs off. The booking is kept if a write may still land.
    fn fail(&mut self, key: QueueKey, doing: &str, cause: &str, may_land: bool, now: Timestamp) {
        let Some(queued) = self.queue.get_mut(key) else { return };
        let Some(booking) = &queued.booking else { return };
        let condition = Condition::error(format!("{doing} {} failed: {cause}", booking.node_name));
        let (profile, took) = (queued.pod.scheduler.clone(), now.duration_since(booking.since));
        self.actions.push(Action::Attempted { profile, result: AttemptResult::Error, took });
        if may_land || booking.in_flight || booking.unsettled.as_ref() == Some(&queued.pod.version) {
            self.work.back_off(Task::Advance(key), now);
        } else {
            let pod = queued.pod.clone();
            self.release(key);
            self.work.back_off(Task::Decide(key), now);
            self.tell_gang_of_failure(&pod, now);
        }
        // A new message moves the pod to a new version, so a Binding that is still in flight cannot land.
        self.set_condition(key, condition, now);
    }

    /// Records, once, that the pod is bound: on the Binding's reply, or when the watch shows it.
    pub(super) fn record_scheduled(&mut self, key: QueueKey, now: Timestamp) {
        let Some(queued) = self.queue.get_mut(key) else { return };
        let Some(booking) = queued.booking.as_mut().filter(|booking| !booking.is_recorded) else { return };
        booking.is_recorded = true;
        let pod = &queued.pod;
        let event = |warning, reason, note| {
            Action::Record(KubeEvent { warning, ..KubeEvent::new(pod, reason, "Binding", note, now) })
        };
        self.actions.push(event(
            false,
            "Scheduled",
            format!("Successfully assigned {} to {}", pod.key, booking.node_name),
        ));
        self.actions.extend(
            booking.assignment.warnings.iter().map(|note| event(true, "PlacementWarning", note.clone())),
        );
        self.actions.push(Action::Attempted {
            profile: pod.scheduler.clone(),
            result: AttemptResult::Scheduled {
                attempts: queued.attempts,
                waited: now.duration_since(queued.since),
            },
            took: now.duration_since(booking.since),
        });
    }
}
