//! How a MIG card is cut, and which instances fit beside which.

use berth_model::Pod;
use serde_json::{Value, json};

/// Each profile's name, MiB, size and starts.
const PROFILES: [(&str, u64, u64, &[u64]); 3] = [
    ("1g.5gb", 5120, 1, &[0, 1, 2, 3, 4, 5, 6]),
    ("2g.10gb", 10_240, 2, &[0, 2, 4]),
    ("3g.20gb", 20_480, 4, &[0, 4]),
];

/// The MiB at each position of each geometry.
const GEOMETRIES: [&[u64]; 3] = [&[5120; 7], &[5120, 10_240, 10_240, 10_240], &[20_480; 2]];

pub(crate) fn registered() -> Value {
    let profile = |(name, memory, size, starts): (_, _, _, &[u64])| {
        let placements: Value = starts.iter().map(|start| json!({"start": start, "size": size})).collect();
        json!({"name": name, "memoryMB": memory, "core": 15 * size, "placements": placements})
    };
    PROFILES.into_iter().map(profile).collect()
}

pub(crate) fn device_config() -> Value {
    let entry =
        |alike: &[u64]| json!({"name": format!("{}mb", alike[0]), "memory": alike[0], "count": alike.len()});
    let geometries = GEOMETRIES.map(|sizes| sizes.chunk_by(u64::eq).map(entry).collect::<Value>());
    json!({"nvidia": {"knownMigGeometries": [{"models": ["A100"], "allowedGeometries": geometries}]}})
}

#[derive(Debug)]
pub(crate) struct Instance {
    card: String,
    /// `None` for an instance with a placement.
    geometry: Option<usize>,
    /// The slices of its placement, or its position in the geometry.
    start: u64,
    size: u64,
}

impl Instance {
    fn overlaps(&self, start: u64, size: u64) -> bool {
        self.start < start + size && start < self.start + self.size
    }
}

/// The instances that the plugin would give the pod.
pub(crate) fn instances(pod: &Pod) -> Vec<Instance> {
    if let Some(text) = pod.annotations.get("hami.io/vgpu-mig-allocations") {
        let placed = |it: Value| {
            let [start, size] = ["start", "size"].map(|key| it["placement"][key].as_u64().unwrap());
            Instance { card: it["gpuUUID"].as_str().unwrap().into(), geometry: None, start, size }
        };
        return serde_json::from_str::<Vec<Value>>(text).unwrap().into_iter().map(placed).collect();
    }
    let positioned = |device: &str| {
        let (card, rest) = device.split_once('[').unwrap();
        let (geometry, position) = rest.split_once(']').unwrap().0.split_once('-').unwrap();
        Instance {
            card: card.into(),
            geometry: geometry.parse().ok(),
            start: position.parse().unwrap(),
            size: 1,
        }
    };
    let list = pod.annotations.get("hami.io/vgpu-devices-allocated").unwrap();
    list.split([';', ':']).filter(|device| !device.is_empty()).map(positioned).collect()
}

/// Names two instances that cannot both exist.
pub(crate) fn clash(instances: &[Instance]) -> Option<String> {
    instances.iter().enumerate().find_map(|(at, one)| {
        let mut others = instances[..at].iter().filter(|other| other.card == one.card);
        let other =
            others.find(|other| other.geometry != one.geometry || other.overlaps(one.start, one.size))?;
        Some(format!("{one:?} is beside {other:?}"))
    })
}

/// How many more instances with at least this much memory the cards can give.
pub(crate) fn room(used: &[Instance], cards: &[String], has_placements: bool, memory: u64) -> usize {
    // That plugin fails every call while a pod reserves an instance of a card that it does not have.
    if has_placements && used.iter().any(|it| !cards.contains(&it.card)) {
        return 0;
    }
    let smallest = PROFILES.iter().position(|profile| profile.1 == memory).unwrap();
    let on_card = |card: &String| {
        let used: Vec<_> = used.iter().filter(|it| it.card == *card).collect();
        let is_free = |start, size| used.iter().all(|it| !it.overlaps(start, size));
        if has_placements {
            let (.., size, starts) = PROFILES[smallest];
            return starts.iter().filter(|&&start| is_free(start, size)).count();
        }
        let positions =
            GEOMETRIES[used.first().and_then(|it| it.geometry).unwrap_or(smallest)].iter().zip(0..);
        positions.filter(|&(&size, position)| size >= memory && is_free(position, 1)).count()
    };
    cards.iter().map(on_card).sum()
}
