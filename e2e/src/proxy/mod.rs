//! A proxy between Berth and the API server that records requests and injects faults.
//!
//! ```text
//! let proxy = Proxy::start(&cluster).await;
//! let binds = proxy.on("POST", "/binding").hold();
//! let berth = cluster.berth().through(&proxy).start().await;
//! binds.hit(1).await;
//! binds.lift();
//! ```
//!
//! Requests are matched by a method and by text in their path and query. `GET` covers reads, lists and
//! watches, `WATCH` only watches, and `*` everything. Credentials pass through untouched.

mod relay;
mod rules;
mod state;

use std::net::SocketAddr;

use kube::Client;
pub use rules::{Rule, RuleBuilder};
pub use state::Recorded;
use state::{Matcher, Shared};

use tokio::net::TcpListener;

use tokio::task::JoinSet;

use crate::{Cluster, loopback};

pub struct Proxy {
    address: SocketAddr,
    upstream: Client,
    state: Shared,
    /// The listener, which owns the connections. Empty while the proxy is down.
    server: JoinSet<()>,
}

impl Proxy {
    pub async fn start(cluster: &Cluster) -> Self {
        let mut proxy = Self {
            address: loopback::free_address(),
            upstream: cluster.plane.client(None),
            state: Shared::default(),
            server: JoinSet::new(),
        };
        proxy.come_back().await;
        proxy
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Begins a rule. Where several match a request, the oldest applies; rewrites all apply.
    pub fn on(&self, method: &str, uri: &str) -> RuleBuilder {
        RuleBuilder::new(self.state.clone(), Matcher::new(method, uri))
    }

    /// The matching requests so far, in order of arrival.
    pub fn requests(&self, method: &str, uri: &str) -> Vec<Recorded> {
        let matcher = Matcher::new(method, uri);
        self.state.borrow().requests.iter().filter(|request| matcher.matches(request)).cloned().collect()
    }

    /// Breaks the connection of every open watch.
    pub fn cut_watches(&self) {
        self.state.send_modify(|state| state.cuts += 1);
    }

    /// Ends one watch of each collection read so far with 410 Gone: the open one, or else the next.
    /// Events that a hold kept back are lost, so only the new list can reveal them.
    pub fn force_relist(&self) {
        self.state.send_modify(|state| {
            let reads = state.requests.iter().filter(|request| request.method == "GET");
            state.expired = reads.map(|request| request.path().to_owned()).collect();
        });
    }

    /// Closes every connection and refuses new ones.
    pub async fn go_down(&mut self) {
        self.server.shutdown().await;
    }

    pub async fn come_back(&mut self) {
        let listener = TcpListener::bind(self.address).await.expect("the proxy's port is free");
        self.server.spawn(relay::serve(listener, self.upstream.clone(), self.state.clone()));
    }
}
