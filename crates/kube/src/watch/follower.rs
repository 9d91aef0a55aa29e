//! A set of watches, as one stream of events.

use berth_engine::{Event, Watch};
use tokio::{sync::mpsc, task::JoinSet};

use super::feed;
use crate::{Api, health::Health};

/// Lists and watches for as long as it lives, whatever the server does.
pub struct Follower {
    events: mpsc::Receiver<Event>,
    _watches: JoinSet<()>,
}

impl Follower {
    pub fn start(api: &Api, watches: Vec<Watch>) -> Self {
        Self::reporting_to(&Health::default(), api, watches)
    }

    pub(crate) fn reporting_to(health: &Health, api: &Api, watches: Vec<Watch>) -> Self {
        let (sender, events) = mpsc::channel(256);
        let feed = |watch| feed(api.clone(), watch, health.clone(), sender.clone());
        Self { events, _watches: watches.into_iter().map(feed).collect() }
    }

    pub async fn next(&mut self) -> Option<Event> {
        self.events.recv().await
    }

    pub(crate) fn try_next(&mut self) -> Option<Event> {
        self.events.try_recv().ok()
    }
}
