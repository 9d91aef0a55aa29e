//! Reads a cap on card memory or cores from `spec.hard`, and finds the keys whose meaning is not certain.

use berth_model::{Amount, Resources, Text, is_extended};

use crate::devices::vendors::{QuotaResource, Unit};

const MIB: Amount = 1 << 20;
/// From here on, a round amount of memory is taken as bytes. As MiB it would be more than a thousand cards.
const LEAST_BYTES: Amount = 128 * MIB;

/// How many of one quota's doubtful keys a warning names.
const SHOWN_DOUBTS: usize = 5;

/// The first of these that a quota has gives the cap. HAMi reads only `limits.`.
const PREFIXES: [&str; 3] = ["limits.", "requests.", ""];

/// A quota's cap on one resource.
pub(super) struct Cap {
    prefix: &'static str,
    /// The number in the quota.
    written: Amount,
    /// In the unit of the ledger.
    pub(super) amount: Amount,
    is_bytes: bool,
}

impl Cap {
    pub(super) fn read(hard: &Resources, resource: &QuotaResource) -> Option<Self> {
        let under = |prefix| Some((prefix, hard.get(&format!("{prefix}{}", resource.name))?.units()));
        let (prefix, written) = PREFIXES.into_iter().find_map(under)?;
        let is_round = written % MIB == 0 || written % 1_000_000 == 0;
        let is_bytes = resource.unit != Unit::Cores && written >= LEAST_BYTES && is_round;
        let amount = if is_bytes { written / MIB } else { written.saturating_mul(resource.factor()) };
        Some(Self { prefix, written, amount, is_bytes })
    }

    /// `None` if the cap can mean only one thing.
    fn doubt(&self, resource: &QuotaResource) -> Option<Doubt> {
        let (Self { prefix, written, amount, .. }, QuotaResource { name, unit, .. }) = (self, resource);
        let plain = amount / resource.factor();
        let mut write = format!("limits.{name}: {plain}");
        let reading = match *prefix {
            _ if self.is_bytes && *unit == Unit::Plugin => {
                write =
                    format!("requests.{name}: {plain} if the plugin counts MiB, or {} if GiB", plain / 1024);
                format!("is {written}, but the unit is the device plugin's")
            }
            _ if self.is_bytes => format!("is {written}, which Berth takes as bytes, so {amount} MiB"),
            // It may as well be a figure that stands for "no limit", so it is not enforced as bytes.
            _ if *unit != Unit::Cores && *written >= LEAST_BYTES => {
                write = format!("limits.{name}: {} if it means bytes", written / MIB / resource.factor());
                format!("is {written}, which Berth does not take as bytes, so it caps next to nothing")
            }
            "limits." => return None,
            // Such a pod has one card, so the API server's sum is the ledger's.
            "requests." if *unit == Unit::Plugin => return None,
            "requests." => {
                "is counted by the API server once for a container, and by Berth for each card".into()
            }
            _ => "is ignored by the API server, and Berth takes it as a cap on bookings".into(),
        };
        Some(Doubt { finding: format!("{prefix}{name} {reading}"), write })
    }
}

/// A key that is uncertain or has no effect, and the entry to write instead.
struct Doubt {
    finding: String,
    write: String,
}

/// Names the first few doubtful keys of `spec.hard`. The last sentence says what to write instead.
pub(super) fn check(hard: &Resources, capped: &[QuotaResource], known: &[&str]) -> Result<(), String> {
    let read = capped.iter().filter_map(|resource| Cap::read(hard, resource)?.doubt(resource));
    let doubts = read.chain(hard.names().filter_map(|key| without_effect(hard, key, capped, known)));
    let (findings, entries): (Vec<_>, Vec<_>) =
        doubts.take(SHOWN_DOUBTS).map(|it| (it.finding, it.write)).unzip();
    if findings.is_empty() {
        return Ok(());
    }
    Err(format!("{}. Write {}", findings.join("; "), entries.join(" and ")))
}

/// Reports a key on an extended resource that neither the API server nor Berth enforces.
fn without_effect(hard: &Resources, key: &Text, capped: &[QuotaResource], known: &[&str]) -> Option<Doubt> {
    let name = PREFIXES.into_iter().find_map(|prefix| key.strip_prefix(prefix))?;
    let (domain, _) = name.split_once('/')?;
    let is_built_in = !is_extended(name) || domain == "count" || domain.ends_with(".k8s.io");
    let is_capped = |name: &str| capped.iter().any(|resource| resource.name == name);
    if is_built_in || is_capped(name) {
        return None;
    }
    // A domain also has resources that Berth does not know, so only a change of punctuation, case or order is a typo.
    let letters = |name: &str| {
        let mut letters: Vec<_> = name.to_lowercase().chars().filter(|it| it.is_alphanumeric()).collect();
        letters.sort_unstable();
        letters
    };
    let nearest = berth_model::nearest(name, known.iter().copied());
    let (cause, prefix, name) =
        match nearest.filter(|&meant| meant != name && letters(meant) == letters(name)) {
            Some(meant) => {
                ("no pod asks by that name", if is_capped(meant) { "limits." } else { "requests." }, meant)
            }
            None if key.starts_with("requests.") || hard.get(&format!("requests.{name}")).is_some() => {
                return None;
            }
            None => ("the API server ignores it", "requests.", name),
        };
    let write = format!("{prefix}{name}: {}", hard.amount(key));
    Some(Doubt { finding: format!("{key} caps nothing, since {cause}"), write })
}
