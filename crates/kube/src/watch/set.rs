//! A set of watches, as one stream of events.

use berth_engine::{Event, Watch};
use berth_model::Kind;
use tokio::{sync::mpsc, task::JoinSet};

use super::feed;
use crate::{Api, health::Health};

/// Runs a set of watches until it is dropped, and restarts any that fails.
pub struct WatchSet {
    api: Api,
    health: Health,
    unstarted: Vec<Watch>,
    feeds: JoinSet<()>,
    sender: mpsc::Sender<Event>,
    events: mpsc::Receiver<Event>,
}

impl WatchSet {
    pub fn start(api: &Api, watches: Vec<Watch>) -> Self {
        Self::reporting_to(&Health::default(), api, watches)
    }

    pub(crate) fn reporting_to(health: &Health, api: &Api, watches: Vec<Watch>) -> Self {
        watches.iter().for_each(|watch| health.awaits_watch(watch));
        let (api, health, (sender, events)) = (api.clone(), health.clone(), mpsc::channel(256));
        let mut watch_set = Self { api, health, unstarted: watches, feeds: JoinSet::new(), sender, events };
        watch_set.start_those_after(None);
        watch_set
    }

    pub async fn next(&mut self) -> Option<Event> {
        self.events.recv().await.inspect(|event| self.note(event))
    }

    pub(crate) fn try_next(&mut self) -> Option<Event> {
        self.events.try_recv().ok().inspect(|event| self.note(event))
    }

    fn note(&mut self, event: &Event) {
        if let Event::Listed(watch, _) = event {
            self.start_those_after(Some(watch.kind));
        }
    }

    fn start_those_after(&mut self, listed: Option<Kind>) {
        for watch in self.unstarted.extract_if(.., |watch| watch.starts_after() == listed) {
            self.feeds.spawn(feed(self.api.clone(), watch, self.health.clone(), self.sender.clone()));
        }
    }
}
