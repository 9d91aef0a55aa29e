//! Watches for a command that only looks on.

use berth_engine::{Event, Watch};
use tokio::{sync::mpsc, task::JoinSet};

use crate::{Api, health::Health, watch};

/// Lists and watches for as long as it lives, whatever the server does.
pub struct Follower {
    events: mpsc::Receiver<Event>,
    _watches: JoinSet<()>,
}

impl Follower {
    pub fn start(api: &Api, watches: Vec<Watch>) -> Self {
        let (sender, events) = mpsc::channel(256);
        let feed = |watch| watch::feed(api.clone(), watch, Health::default(), sender.clone());
        Self { events, _watches: watches.into_iter().map(feed).collect() }
    }

    pub async fn next(&mut self) -> Option<Event> {
        self.events.recv().await
    }
}
