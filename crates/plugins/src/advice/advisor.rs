//! Advisor: asks a decision server which node to take, in the protocol of DRS's `/choose`.

use std::sync::Arc;

use berth_engine::{
    Advice, Body, CycleContext, Extender, ExtenderError, ExtensionPoints, NodeSet, Plugin, Question, Server,
};
use berth_model::{Text, tree::Fault};
use serde::Deserialize;

use super::http::{Timeout, excerpt, node_names, split_url};
use crate::config::{Args, Built, per_profile};

const NAME: &str = "Advisor";
pub(crate) const DRS_NAME: &str = "dqn-plugin";

#[derive(Default, Deserialize)]
#[serde(default)]
struct Settings {
    url: Option<String>,
    timeout: Option<Timeout>,
}

struct Advisor {
    /// For each profile: its server, and the path to post to.
    servers: Vec<Option<(Arc<Server>, String)>>,
}

pub(crate) fn build(args: &[Args]) -> Built {
    Ok(Box::new(Advisor { servers: per_profile(args, server)? }))
}

fn server(args: &Args) -> Result<Option<(Arc<Server>, String)>, Fault> {
    let name = if args.has(DRS_NAME) { DRS_NAME } else { NAME };
    let Settings { url, timeout } = args.read(name)?;
    let Some(url) = url else {
        let is_on = args.filters_as(NAME) || args.filters_as(DRS_NAME);
        let cause =
            "the Advisor (dqn-plugin) needs the argument \"url\" in pluginConfig; no address is built in";
        return if is_on { Err(args.locate(name, Fault::new(cause))) } else { Ok(None) };
    };
    let (origin, path) =
        split_url(&url).map_err(|cause| args.locate(name, Fault::new(cause).under("url")))?;
    let server = Server {
        name: format!("advisor {origin}").into(),
        url: origin.into(),
        cluster: Default::default(),
        user: Default::default(),
        deadline: Timeout::or_seconds(timeout, 1),
        // DRS's server shares its sockets between requests without a lock.
        concurrency: 1,
    };
    Ok(Some((Arc::new(server), if path.len() > 1 { path } else { "/choose" }.into())))
}

impl Plugin for Advisor {
    fn extension_points(&self) -> ExtensionPoints<'_> {
        ExtensionPoints { extender: Some(self), ..Default::default() }
    }
}

impl Extender for Advisor {
    fn servers(&self) -> Vec<Arc<Server>> {
        self.servers.iter().flatten().map(|(server, _)| server.clone()).collect()
    }

    fn ask(&self, cycle: &CycleContext, feasible: &NodeSet, answered: usize) -> Option<Question> {
        if answered > 0 || feasible.len() <= 1 {
            return None;
        }
        let (server, path) = self.servers[cycle.profile].clone()?;
        let (pod, nodes) = (cycle.pod, node_names(cycle, feasible));
        let form = form_urlencoded::Serializer::new(String::new())
            .append_pair("podname", &pod.key.name)
            .append_pair("namespace", &pod.key.namespace)
            .append_pair("uid", &pod.uid)
            .append_pair("nodes", &nodes.join(","))
            .finish();
        Some(Question {
            server,
            path,
            content_type: "application/x-www-form-urlencoded",
            body: Body::Text(form),
            read: Box::new(move |reply| match reply.and_then(|reply| choice(reply, nodes)) {
                Ok(node) => Advice { choice: Some(node), ..Advice::default() },
                Err(cause) => Advice::error(ExtenderError::Ignored(format!(
                    "Placing by scores, without the advisor: {cause}"
                ))),
            }),
        })
    }
}

/// Reads the reply, which must be the name of a feasible node.
fn choice(reply: &[u8], feasible: Vec<Text>) -> Result<Text, String> {
    let reply = String::from_utf8_lossy(reply);
    let node = feasible.into_iter().find(|node| node == reply.trim());
    node.ok_or_else(|| format!("it chose {:?}, which is not a node that fits", excerpt(&reply)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::testing::try_assemble;

    #[test]
    fn it_is_off_by_default_and_has_no_address_of_its_own() {
        assert!(try_assemble(json!([])).unwrap().planner.servers().is_empty());
        let drs = json!([{"plugins": {"filter": {"enabled": [{"name": "dqn-plugin"}]}}}]);
        assert!(try_assemble(drs).err().unwrap().cause.contains("needs the argument \"url\""));
    }

    #[test]
    fn a_bad_url_or_timeout_is_refused_at_its_place() {
        for (args, place) in [
            (json!({"url": "advisor:1234"}), "args.url"),
            (json!({"url": "http://user:secret@advisor"}), "args.url"),
            (json!({"url": "http://advisor", "timeout": 5}), "args.timeout"),
        ] {
            let fault =
                try_assemble(json!([{"pluginConfig": [{"name": "Advisor", "args": args}]}])).err().unwrap();
            assert!(fault.to_string().contains(place) && !fault.cause.contains("secret"), "{fault}");
        }
    }
}
