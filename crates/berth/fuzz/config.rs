//! The configuration, and the files that it names. One that is accepted must schedule, and must be accepted again from
//! a snapshot.

use serde_json::Value;

use super::{
    SEPARATOR, Target, cluster,
    files::{holding, no_flags, of_package},
};
use crate::{
    config::{Config, PortableConfig},
    input::Source,
};

/// The names of an input's second and third parts. No other file is read.
const FILES: [&str; 2] = ["config/crane/policy.yaml", "config/device-config.yaml"];

pub(super) struct Configurations {
    objects: Vec<Value>,
}

impl Configurations {
    pub(super) fn new() -> Self {
        let first = |text| cluster::parse(text).remove(0);
        Self { objects: [cluster::RULES, cluster::NVIDIA].into_iter().flat_map(first).collect() }
    }
}

impl Target for Configurations {
    fn seeds(&self) -> Vec<Vec<u8>> {
        let settings = String::from_utf8(of_package("tests/reports/settings.yaml")).expect("it is text");
        let settings = settings.replace("deviceConfigMap: a/b", &format!("deviceConfigFile: {}", FILES[1]));
        let [policy, devices] = FILES.map(|name| of_package(&format!("../../{name}")));
        let examples = ["advisor", "extender", "load-balance", "profiles", "teams"];
        let examples = examples.map(|name| of_package(&format!("../../config/{name}.yaml")));
        examples.into_iter().chain([[settings.into(), policy, devices].join(&SEPARATOR)]).collect()
    }

    fn run(&self, input: &[u8]) -> bool {
        let parts = Vec::from_iter(input.split(|&byte| byte == SEPARATOR).take(1 + FILES.len()).map(holding));
        let Ok(config) = Config::load(Some(parts[0].path())) else { return false };
        _ = (config.election(Some(true)), config.connection(&no_flags()));

        let read =
            |part: &tempfile::NamedTempFile| Some(Source::read(part.path()).ok()?.only_document().ok()?.1);
        let files =
            FILES.iter().zip(&parts[1..]).filter_map(|(&name, part)| Some((name.into(), read(part)?)));
        let document = read(&parts[0]).expect("it was read before");
        let portable = PortableConfig { document, files: files.collect(), ..Default::default() };
        let Ok(mut config) = Config::from_portable(String::new(), portable) else { return false };
        _ = config.admission();
        cluster::schedule(config.planner().expect("it was built before"), &self.objects);
        assert_eq!(Config::from_portable(String::new(), config.portable()).err(), None);
        true
    }
}
