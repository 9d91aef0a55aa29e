//! From a decision to a Binding.
//!
//! There is no stored plan. Whenever something relevant changes, the plugins are asked for the next move, so a
//! failure and a restart need no undoing.

use std::sync::Arc;

use berth_model::{Kind, Pod, Text};
use jiff::{SignedDuration, Timestamp};

use super::{
    Action, AttemptResult, Engine, Notice, Outcome, Request,
    agenda::{Task, Ticket},
    report::Report,
};
use crate::{Assignment, Move, NodeId, Placement};

/// A shorter wait is routine, and not worth a write.
const REPORT_WAIT_AFTER: SignedDuration = SignedDuration::from_secs(5);

/// A Binding that succeeded but that the watch has not shown by then is sent again: a restore may have lost it.
const CONFIRM_WITHIN: SignedDuration = SignedDuration::from_secs(30);

/// Room held for a pod until the watch shows it bound.
pub(super) struct Booking {
    node: NodeId,
    node_name: Text,
    assignment: Assignment,
    pub(super) since: Timestamp,
    in_flight: bool,
    /// The pod version on a Binding that may have landed, or still may. Until the pod is seen at another
    /// version, the room cannot be given away, and no refusal of a repeat settles the matter.
    unsettled: Option<Text>,
    announced: bool,
}

impl Booking {
    /// Whether it was our Binding that put the pod where it is.
    pub(super) fn explains(&self, pod: &Pod) -> bool {
        pod.node.as_ref() == Some(&self.node_name) && (self.in_flight || self.unsettled.is_some())
    }
}

impl Engine {
    pub(super) fn book(&mut self, ticket: Ticket, node: NodeId, assignment: Assignment, now: Timestamp) {
        let Some(pending) = self.queue.get(ticket) else { return };
        pending.booking = Some(Booking {
            node,
            node_name: self.planner.cluster().node_name(node).clone(),
            assignment: Assignment::default(),
            since: now,
            in_flight: false,
            unsettled: None,
            announced: false,
        });
        pending.status.withdraw();
        self.queue.booked.insert(ticket);
        self.assign(ticket, assignment);
    }

    /// Revisits a booking. It must pass the filters again: its node may have been cordoned or filled.
    /// And a gang that has lost a member before its first Binding keeps nothing.
    pub(super) fn advance(&mut self, ticket: Ticket, now: Timestamp) {
        let Some(pending) = self.queue.get(ticket) else { return };
        let Some(booking) = pending.booking.as_ref().filter(|booking| !booking.in_flight) else { return };
        let pod = pending.pod.clone();
        if booking.unsettled.as_ref() == Some(&pod.version) {
            self.repeat_binding(ticket, &pod, now);
        } else if self.planner.muster(&pod).is_none_or(|muster| muster.missing() == 0)
            && let Some(fresh) = self.planner.recheck(&pod, booking.node, now)
        {
            self.make_next_move(ticket, Some(fresh), now);
        } else {
            self.release(ticket);
            self.agenda.push(Task::Decide(ticket));
        }
    }

    /// Sends an unsettled Binding again if it is still the one that we would send, and otherwise fences it.
    fn repeat_binding(&mut self, ticket: Ticket, pod: &Pod, now: Timestamp) {
        if !self.may_write(Kind::POD, &pod.key, Task::Advance(ticket), now) {
            return;
        }
        let booking = self.queue.peek(ticket).and_then(|pending| pending.booking.as_ref());
        let Some((booking, booked)) = booking.zip(self.planner.cluster().placement(&pod.key)) else { return };
        if self.planner.next_move(&booked.pod, booked.node, now) == Move::Ready
            && self.planner.recheck(pod, booking.node, now).as_ref() == Some(&booking.assignment)
        {
            self.bind(ticket, now);
        } else {
            // The pod cannot already have a message that names its version, so this one is sure to be written.
            let cause =
                format!("the node has changed since it was sent for version {} of the pod", pod.version);
            self.fail(ticket, "Binding to", &cause, true, now);
        }
    }

    /// `fresh` replaces the assignment only just before the Binding. Replacing it is news on the node, and
    /// bookings that wait there would otherwise keep each other awake.
    pub(super) fn make_next_move(&mut self, ticket: Ticket, fresh: Option<Assignment>, now: Timestamp) {
        let task = Task::Advance(ticket);
        let Some(pending) = self.queue.get(ticket) else { return };
        let key = pending.pod.key.clone();
        let (Some(booking), Some(booked)) = (&pending.booking, self.planner.cluster().placement(&key)) else {
            return;
        };
        match self.planner.next_move(&booked.pod, booked.node, now) {
            Move::Wait { why, until } => {
                until.into_iter().for_each(|until| self.agenda.push_by(task, until));
                let report_at = booking.since + REPORT_WAIT_AFTER;
                if now < report_at {
                    self.agenda.push_by(task, report_at);
                } else {
                    let report = Report::wait(format!(
                        "The pod has room on {} and waits for {why}.",
                        booking.node_name
                    ));
                    self.tell(ticket, report, now);
                }
            }
            Move::Write(patch) => {
                if self.may_write(patch.kind, &patch.key, task, now) {
                    self.send(Request::Patch(patch), task);
                }
            }
            Move::Abort(cause) => self.fail(ticket, "Preparing", &cause, false, now),
            Move::Ready => {
                let fresh = fresh.filter(|fresh| *fresh != booking.assignment);
                pending.status.withdraw();
                if !self.may_write(Kind::POD, &key, task, now) {
                    return;
                }
                if let Some(fresh) = fresh {
                    self.assign(ticket, fresh);
                    self.make_next_move(ticket, None, now);
                } else {
                    self.bind(ticket, now);
                }
            }
        }
    }

    /// Counts the pod on its node just as it will be counted once bound.
    fn assign(&mut self, ticket: Ticket, assignment: Assignment) {
        let Some(pending) = self.queue.get(ticket) else { return };
        let Some(booking) = &mut pending.booking else { return };
        let pod = Arc::new(assignment.applied_to(&pending.pod));
        booking.assignment = assignment;
        self.planner.state.place(&pending.pod.key, Some(Placement::new(pod, booking.node)));
    }

    fn bind(&mut self, ticket: Ticket, now: Timestamp) {
        let Some(pending) = self.queue.get(ticket) else { return };
        let Some(booking) = &mut pending.booking else { return };
        booking.in_flight = true;
        self.planner.state.cluster.mark_sent(&pending.pod.key, now);
        let (node, annotations) = (booking.node_name.clone(), booking.assignment.for_binding(now));
        let request = Request::Bind { pod: pending.pod.clone(), node, annotations };
        self.send(request, Task::Advance(ticket));
    }

    pub(super) fn release(&mut self, ticket: Ticket) {
        if let Some(pending) = self.queue.get(ticket) {
            pending.booking = None;
            self.planner.state.place(&pending.pod.key, None);
        }
        self.queue.booked.remove(&ticket);
        self.agenda.cancel(Task::Advance(ticket));
    }

    pub(super) fn booking_written(
        &mut self,
        ticket: Ticket,
        request: &Request,
        outcome: Outcome,
        now: Timestamp,
    ) {
        let Some(pending) = self.queue.get(ticket) else { return };
        let Some(booking) = &mut pending.booking else { return };
        let is_binding = matches!(request, Request::Bind { .. });
        if let Request::Bind { pod, .. } = request {
            booking.in_flight = false;
            // A conflict may be with this very Binding, if something on the way sent it twice.
            if !matches!(outcome, Outcome::Refused(_)) {
                booking.unsettled = Some(pod.version.clone());
            }
        }
        let doing = if is_binding { "Binding to" } else { "Preparing" };
        match outcome {
            Outcome::Done if is_binding => {
                self.agenda.hold_until(Task::Advance(ticket), now + CONFIRM_WITHIN);
                self.announce(ticket, now);
            }
            Outcome::Done | Outcome::Stale(_) => {}
            Outcome::Refused(cause) => self.fail(ticket, doing, &cause, false, now),
            Outcome::Unknown(cause) => self.fail(ticket, doing, &cause, true, now),
        }
    }

    /// Backs off. The booking is kept if a write may still land.
    fn fail(&mut self, ticket: Ticket, doing: &str, cause: &str, may_land: bool, now: Timestamp) {
        let Some(pending) = self.queue.get(ticket) else { return };
        let Some(booking) = &pending.booking else { return };
        let report = Report::error(format!("{doing} {} failed: {cause}", booking.node_name));
        let (profile, took) = (pending.pod.scheduler.clone(), now.duration_since(booking.since));
        self.actions.push(Action::Attempted { profile, result: AttemptResult::Error, took });
        if may_land || booking.in_flight || booking.unsettled.as_ref() == Some(&pending.pod.version) {
            self.agenda.back_off(Task::Advance(ticket), now);
        } else {
            let pod = pending.pod.clone();
            self.release(ticket);
            self.agenda.back_off(Task::Decide(ticket), now);
            self.tell_gang_of_failure(&pod, now);
        }
        // A new message moves the pod to a new version, which fences a Binding that is still on its way.
        self.tell(ticket, report, now);
    }

    /// Records, once, that the pod is bound: on the Binding's reply, or when the watch shows it.
    pub(super) fn announce(&mut self, ticket: Ticket, now: Timestamp) {
        let Some(pending) = self.queue.get(ticket) else { return };
        let Some(booking) = pending.booking.as_mut().filter(|booking| !booking.announced) else { return };
        booking.announced = true;
        let pod = &pending.pod;
        let notice = |warning, reason, note| {
            Action::Notice(Notice { warning, ..Notice::new(pod, reason, "Binding", note, now) })
        };
        self.actions.push(notice(
            false,
            "Scheduled",
            format!("Successfully assigned {} to {}", pod.key, booking.node_name),
        ));
        self.actions.extend(
            booking.assignment.warnings.iter().map(|note| notice(true, "PlacementWarning", note.clone())),
        );
        self.actions.push(Action::Attempted {
            profile: pod.scheduler.clone(),
            result: AttemptResult::Scheduled {
                attempts: pending.attempts,
                waited: now.duration_since(pending.since),
            },
            took: now.duration_since(booking.since),
        });
    }
}
