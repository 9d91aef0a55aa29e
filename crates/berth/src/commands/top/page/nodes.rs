//! The nodes, as the data that `page.js` draws. Its types say the same in JavaScript.
//!
//! Cards and holders are tuples, and what many have in common is listed once, so that a large cluster's page is small.

use std::collections::{BTreeMap, HashSet};

use berth_model::{Amount, Key, Text};
use maud::{Markup, html};
use serde::{Serialize, Serializer};

use crate::commands::top::{
    nodes::{Card, Holder, Load, Node, by_model},
    overview::Overview,
};

/// What a simulation changed.
#[derive(Default)]
pub(crate) struct Changes {
    /// The sentences that open the page.
    pub(crate) answers: Markup,
    /// The sections that go beside the nodes.
    pub(crate) lists: Markup,
    /// The pods that it placed.
    pub(crate) pods: HashSet<Key>,
    /// The nodes that gained or lost a pod.
    pub(crate) nodes: HashSet<Text>,
}

/// What a node can be picked out by.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(into = "&str")]
enum Tag {
    Changed,
    Free,
    Stranded,
    Blocked,
    Idle,
}

impl From<Tag> for &str {
    fn from(tag: Tag) -> Self {
        match tag {
            Tag::Changed => "Changed",
            Tag::Free => "Free room",
            Tag::Stranded => "Stranded",
            Tag::Blocked => "Blocked",
            Tag::Idle => "Idle holders",
        }
    }
}

#[derive(Serialize)]
pub(super) struct NodeData<'a> {
    #[serde(skip)]
    changes: &'a Changes,
    nodes: Vec<NodeRow<'a>>,
    /// The largest first, since only the first few get a colour of their own.
    namespaces: Listed<&'a str>,
    states: Listed<CardState<'a>>,
    shares: Listed<Share<'a>>,
}

#[derive(Serialize)]
struct NodeRow<'a> {
    name: &'a str,
    facts: String,
    /// Why it takes no new pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    blocked: Option<&'a str>,
    notes: Vec<String>,
    tags: Vec<Tag>,
    cards: Vec<CardRow<'a>>,
}

/// Its index, id, state, load, MiB in use, and holders.
type CardRow<'a> = (u32, &'a str, usize, Option<f64>, Option<Amount>, Vec<HolderRow<'a>>);
/// Its namespace, name and share.
type HolderRow<'a> = (usize, &'a str, usize);

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct CardState<'a> {
    model: &'a str,
    /// What is booked of each amount that the card has.
    booked: Vec<String>,
    /// The thousandths of the bar that are held by the namespaces which `-n` leaves out.
    others: u16,
    /// The class of the bar's part that nobody holds, and its label.
    rest: (&'static str, String),
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Share<'a> {
    facts: String,
    /// Thousandths of the bar.
    width: u16,
    /// What comes before its name, in the bar.
    marks: Vec<&'a str>,
}

/// Distinct values, each known by its position.
struct Listed<T>(BTreeMap<T, usize>);

impl<T> Default for Listed<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Ord> Listed<T> {
    fn add(&mut self, value: T) -> usize {
        let next = self.0.len();
        *self.0.entry(value).or_insert(next)
    }
}

impl<T: Serialize> Serialize for Listed<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(BTreeMap::from_iter(self.0.iter().map(|(value, at)| (at, value))).values())
    }
}

impl<'a> NodeData<'a> {
    pub(super) fn of(overview: &'a Overview, changes: &'a Changes) -> Self {
        let (nodes, namespaces, states, shares) = Default::default();
        let mut data = Self { changes, nodes, namespaces, states, shares };
        overview.largest_namespaces().iter().for_each(|it| _ = data.namespaces.add(&it.namespace));

        overview.nodes.iter().for_each(|node| data.add_node(node));
        if !overview.cluster_cards.is_empty() {
            let row = data.row("Reached by several nodes", None, &overview.cluster_cards);
            data.nodes.push(row);
        }
        data.nodes.sort_by_key(|it| (!it.tags.contains(&Tag::Changed), it.cards.is_empty()));
        data
    }

    pub(super) fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    pub(super) fn position(&self, namespace: &Text) -> Option<usize> {
        self.namespaces.0.get(namespace.as_str()).copied()
    }

    fn add_node(&mut self, node: &'a Node) {
        let mut row = self.row(&node.name, node.blocked_by, &node.cards);
        row.facts = [row.facts]
            .into_iter()
            .filter(|it| !it.is_empty())
            .chain(node.requested())
            .collect::<Vec<_>>()
            .join(" · ");
        let over = node.load.iter().filter(|it| it.is_over());
        let over = over.map(|Load { metric, value, .. }| format!("{metric} is {value:.2}, over its limit"));
        row.notes = over.chain(node.locks.iter().chain(&node.problems).cloned()).collect();
        self.nodes.push(row);
    }

    fn row(&mut self, name: &'a str, blocked: Option<&'a str>, cards: &'a [Card]) -> NodeRow<'a> {
        let holders = || cards.iter().flat_map(|card| &card.holders);
        let tags = [
            (Tag::Changed, self.changes.nodes.contains(name)),
            (Tag::Free, cards.iter().any(|it| it.unbooked.free > 0.0)),
            (Tag::Stranded, cards.iter().any(|it| it.stranded_by.is_some())),
            (Tag::Blocked, blocked.is_some() || cards.iter().any(|it| it.blocked_by.is_some())),
            (Tag::Idle, holders().any(|it| it.idle)),
        ];
        let models: Vec<_> = by_model(cards).map(|it| format!("{} × {}", it.len(), it[0].model)).collect();
        NodeRow {
            name,
            blocked,
            facts: models.join(" · "),
            notes: Vec::new(),
            tags: tags.into_iter().filter_map(|(tag, applies)| applies.then_some(tag)).collect(),
            cards: cards.iter().map(|card| self.card(card)).collect(),
        }
    }

    fn card(&mut self, card: &'a Card) -> CardRow<'a> {
        let amounts = [(Some(card.memory), card.unit), (card.cores, "cores"), (card.slots, "slots")];
        let booked = amounts.into_iter().filter_map(|(gauge, unit)| {
            gauge.filter(|it| it.total > 0).map(|it| format!("{}/{} {unit}", it.booked, it.total))
        });
        let is_cut = (1..card.memory.total.saturating_sub(card.memory.booked)).contains(&card.available);
        let rest = match (card.blocked_by, card.stranded_by) {
            (Some(cause), _) => ("blocked", cause.into()),
            (_, Some(cause)) => ("stranded", format!("stranded: no {cause} left")),
            _ if is_cut => ("free", format!("largest free slice {} {}", card.available, card.unit)),
            _ if card.available > 0 => ("free", format!("{} {} free", card.available, card.unit)),
            _ => ("free", if card.unbooked.free > 0.0 { "free".into() } else { String::new() }),
        };
        let others = thousandths(card.part - card.holders.iter().map(|it| it.part).sum::<f64>());
        let state = self.states.add(CardState { model: &card.model, booked: booked.collect(), others, rest });
        let holders = card.holders.iter().map(|it| self.holder(it, card.unit)).collect();
        (card.index, &card.id, state, card.load, card.memory_used, holders)
    }

    fn holder(&mut self, holder: &'a Holder, unit: &str) -> HolderRow<'a> {
        let is_new = self.changes.pods.contains(&Key::new(holder.namespace.clone(), holder.name.clone()));
        let marks = [is_new.then_some("+"), holder.idle.then_some("idle"), holder.profile.as_deref()];
        let share = Share {
            facts: holder.facts(unit, |name, _| name.into()),
            width: thousandths(holder.part),
            marks: marks.into_iter().flatten().collect(),
        };
        (self.namespaces.add(&holder.namespace), &holder.name, self.shares.add(share))
    }
}

fn thousandths(part: f64) -> u16 {
    (part * 1000.0).round() as u16
}

/// The frame that the script fills.
pub(super) fn draw(data: &NodeData) -> Markup {
    let mut counts = BTreeMap::<Tag, usize>::new();
    data.nodes.iter().flat_map(|node| &node.tags).for_each(|&tag| *counts.entry(tag).or_default() += 1);
    html! {
        section #nodes {
            h2 { "Nodes " small #count role="status" {} }
            .tags role="radiogroup" aria-label="Show" {
                label { input type="radio" name="tag" value="" checked; "All" }
                @for (tag, count) in counts {
                    @let name: &str = tag.into();
                    label { input type="radio" name="tag" value=(name); (name) " " span.dim { (count) } }
                }
            }
            noscript { p { "This viewer does not run the script that draws the nodes. Open the file in a browser." } }
            #grid {}
            button #more type="button" hidden { "Show more nodes" }
        }
    }
}
