//! The cards that HAMi's plugins list in node annotations.
//!
//! The handshake annotations are ignored: plugins never read them, and a leftover one can stay for ever.

use std::collections::BTreeSet;

use berth_engine::{CardShare, CardState};
use berth_model::{Node, Text};
use serde::Deserialize;
use serde_json::Value;

use super::mig;
use crate::{
    devices::{
        cards::{Card, Pool},
        limits::{MAX_CARDS, MAX_NAME_BYTES},
        vendors::vendor::{entries, quoted},
    },
    words::abridged,
};

const CORDON: &str = "hami.io/device-cordon";

/// One registered card. The JSON form leaves zero values out, so a card without `health` is unhealthy.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    id: Text,
    index: u32,
    count: u32,
    devmem: u32,
    devcore: u32,
    r#type: Text,
    numa: i32,
    mode: Text,
    health: bool,
    custominfo: Option<CustomInfo>,
    #[serde(rename = "migProfiles")]
    mig_profiles: Option<Vec<mig::Registered>>,
}

#[derive(Deserialize)]
struct CustomInfo {
    #[serde(rename = "NetworkID")]
    network: Option<i32>,
    #[serde(default, rename = "DeviceStrategy")]
    strategy: Value,
    #[serde(default, rename = "AIC")]
    board: Value,
}

impl Entry {
    /// The board of which it is one die.
    fn board(&self) -> Option<&str> {
        self.custominfo.as_ref().filter(|info| info.strategy == "die")?.board.as_str()
    }
}

/// Reads the cards in one annotation, if the node has it. The error names the annotation and the cause.
pub(crate) fn read(node: &Node, key: &str) -> Option<Result<Pool, String>> {
    let mut cards = match cards(node.annotations.get(key)?) {
        Ok(cards) => cards,
        Err(cause) => return Some(Err(format!("{key} cannot be read: {cause}"))),
    };
    let cordoned: BTreeSet<_> = entries(node.annotations.get(CORDON)).collect();
    for card in cards.iter_mut().filter(|card| cordoned.contains(card.id.as_str())) {
        card.state = CardState::Cordoned;
    }
    Some(Ok(Pool { cards, ..Pool::default() }))
}

fn cards(text: &str) -> Result<Vec<Card>, String> {
    let mut entries = if text.trim_start().starts_with('[') || text == "null" {
        serde_json::from_str::<Option<Vec<Entry>>>(text).map_err(abridged)?.unwrap_or_default()
    } else {
        let pieces = text.split(':').filter(|piece| !piece.trim().is_empty());
        let entry = |(piece, position)| {
            comma_entry(piece, position).ok_or_else(|| format!("{} is not a card", quoted(piece)))
        };
        pieces.zip(0..).map(entry).collect::<Result<_, _>>()?
    };
    // Plugins list cards in no fixed order.
    entries.sort_by(|a, b| (a.index, &a.id).cmp(&(b.index, &b.id)));
    check_count(entries.len())?;
    let card = |entry: &Entry| {
        let board = entry.board().and_then(|own| entries.iter().position(|it| it.board() == Some(own)));
        let mut card = Card::from(entry);
        card.network = card.network.or(board.map(|first| first as i32));
        if let Some(profiles) = entry.mig_profiles.as_deref().filter(|_| entry.mode == mig::MODE) {
            card.profiles =
                mig::registered(profiles).map_err(|cause| format!("card {}: {cause}", quoted(&card.id)))?;
        }
        Ok(card)
    };
    checked(entries.iter().map(card).collect::<Result<_, String>>()?)
}

pub(crate) fn check_count(cards: usize) -> Result<(), String> {
    if cards > MAX_CARDS {
        Err(format!("{cards} cards are more than the limit of {MAX_CARDS}"))
    } else {
        Ok(())
    }
}

/// Refuses cards that are too many, or that a device list could not hold.
pub(crate) fn checked(cards: Vec<Card>) -> Result<Vec<Card>, String> {
    check_count(cards.len())?;
    for (at, Card { id, total, model, mode, .. }) in cards.iter().enumerate() {
        if let Some(name) = [id, model, mode].into_iter().find(|name| name.len() > MAX_NAME_BYTES) {
            return Err(format!("{} is longer than the limit of {MAX_NAME_BYTES} bytes", quoted(name)));
        }
        if id.is_empty()
            || id.contains([',', ':', ';', '[', ' '])
            || cards[..at].iter().any(|other| other.id == *id)
        {
            return Err(format!("the id {id:?} is empty, repeated or would break a device list"));
        }
        if i32::try_from(total.memory).is_err() {
            return Err(format!("{} MiB is more than a device list can hold", total.memory));
        }
    }
    Ok(cards)
}

/// Reads `id,count,devmem,devcore,type,numa,health`, followed from HAMi 2.5 by `index,mode`.
fn comma_entry(piece: &str, position: u32) -> Option<Entry> {
    let fields: Vec<_> = piece.split(',').map(str::trim).collect();
    let ([id, count, devmem, devcore, model, numa, health], rest) = fields.split_first_chunk()?;
    let (index, mode) = match rest {
        [] => (position, ""),
        [index, mode] => (index.parse().ok()?, *mode),
        _ => return None,
    };
    Some(Entry {
        id: (*id).into(),
        index,
        count: count.parse().ok()?,
        devmem: devmem.parse().ok()?,
        devcore: devcore.parse().ok()?,
        r#type: (*model).into(),
        numa: numa.parse().ok()?,
        mode: mode.into(),
        health: health.parse().ok()?,
        ..Entry::default()
    })
}

impl From<&Entry> for Card {
    fn from(entry: &Entry) -> Self {
        Self {
            total: CardShare {
                slots: entry.count.into(),
                memory: entry.devmem.into(),
                cores: entry.devcore.into(),
            },
            state: if entry.health { CardState::Usable } else { CardState::Unhealthy },
            id: entry.id.clone(),
            index: entry.index,
            model: entry.r#type.clone(),
            mode: if entry.mode.is_empty() { "hami-core".into() } else { entry.mode.clone() },
            numa: entry.numa,
            network: entry.custominfo.as_ref().and_then(|info| info.network),
            ..Self::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn every_format_gives_the_same_card() {
        let json = r#"[{"id":"GPU-a","count":10,"devmem":15360,"devcore":100,"type":"NVIDIA-Tesla T4","health":true,"new":{}}]"#;
        let expected = cards(json).unwrap();
        assert_eq!(expected[0].total, CardShare { slots: 10, memory: 15360, cores: 100 });
        assert_eq!(cards("GPU-a,10,15360,100,NVIDIA-Tesla T4,0,true:").unwrap(), expected);
        assert_eq!(cards("GPU-a,10,15360,100,NVIDIA-Tesla T4,0,true,0,hami-core:").unwrap(), expected);
    }

    #[test]
    fn a_card_without_health_is_unhealthy() {
        assert_eq!(cards(r#"[{"id":"GPU-a","count":10}]"#).unwrap()[0].state, CardState::Unhealthy);
    }

    #[test]
    fn nonsense_is_an_error_rather_than_no_cards() {
        for text in
            ["garbage", "[{]", r#"[{"id":"a"},{"id":"a"}]"#, r#"[{"id":"a;b"}]"#, "a,10,-1,100,T4,0,true:"]
        {
            assert!(cards(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_node_has_at_most_256_cards() {
        let list = |count| (0..count).map(|id| format!("{id},10,1,100,T4,0,true:")).collect::<String>();
        assert_eq!(cards(&list(256)).unwrap().len(), 256);
        assert_eq!(cards(&list(257)).unwrap_err(), "257 cards are more than the limit of 256");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn every_id_that_is_accepted_survives_a_device_list(text in "([a-c;\\[é ]{0,2}(,-?[0-9]{1,3}){5},true(,[0-9],mig)?:){0,3}") {
            use crate::devices::vendors::hami::list;
            let segment: Vec<_> =
                cards(&text).into_iter().flatten().map(|card| (card.id, CardShare { slots: 1, ..card.total })).collect();
            let devices = segment.iter().map(|(id, share)| (id.clone(), "NVIDIA".into(), *share)).collect();
            prop_assert_eq!(list::decode(&list::encode(&[devices])), Ok(vec![segment]));
        }
    }
}
