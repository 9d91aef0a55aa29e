//! The sentences with which a pod's message and `explain` open.

use std::borrow::Cow;

use super::{
    mistakes::mistakes,
    nearest::{Miss, Nearest, nearest},
};
use crate::{
    cycle::Cycle,
    framework::{Distance, Reason, Rejection},
    nodes::NodeSet,
    state::State,
};

/// In bytes. An event's note may have no more than 1,024.
pub(crate) const LONGEST_MESSAGE: usize = 1023;
const LONGEST_HEADLINE: usize = 720;
/// A further group of nearest nodes is described only if the headline stays this short.
const WITH_FURTHER_MISSES: usize = 400;
/// More nodes than this are counted, not named.
const MOST_NAMED: usize = 3;

#[derive(Clone, Debug, Default)]
pub(crate) struct Headline {
    pub(super) text: String,
    /// Empty for a pod that is refused as a whole.
    pub(crate) misses: Vec<Miss>,
    /// Whether it names a value of the pod that the cluster does not have.
    pub(crate) has_mistake: bool,
    /// Whether it says that the pod is tied to some nodes.
    pub(crate) is_tied: bool,
}

impl Headline {
    pub(super) fn of(cycle: &Cycle, state: &State, rejections: &[Rejection]) -> Self {
        let mut headline = match rejections.iter().find(|it| it.nodes.is_none()) {
            Some(of_pod) => Self { text: in_full(&of_pod.reason), ..Self::default() },
            None => Self::of_nearest(cycle, state, rejections),
        };
        // A reason that rejects no node is a remark on the pod.
        for remark in rejections.iter().filter(|it| it.nodes.as_ref().is_some_and(NodeSet::is_empty)) {
            headline.text += &format!(". Its {}", in_full(&remark.reason));
        }
        headline.with_text(|text| text)
    }

    #[must_use]
    pub(super) fn with_text(self, rewrite: impl FnOnce(String) -> String) -> Self {
        Self { text: clipped(rewrite(self.text), LONGEST_HEADLINE), ..self }
    }

    fn of_nearest(cycle: &Cycle, state: &State, first: &[Rejection]) -> Self {
        let later = cycle.later_rejections(state, first);
        let Nearest { misses, tie_matters } = nearest(cycle, state, first.iter().chain(&later));
        let Some(lead) = misses.first() else { return Self::default() };
        let distance = lead.reasons.first().map(|it| it.distance);

        let found = if distance == Some(Distance::OtherKind) { mistakes(cycle, state) } else { Vec::new() };
        if !found.is_empty() {
            // Until the value is corrected, nothing tells which nodes the pod is meant for, or what they lack.
            let reasons = lead.reasons.iter().filter(|it| it.distance == Distance::OtherKind);
            let (text, _) = statement(reasons, &names(state, &lead.nodes), lead.nodes.len());
            let text =
                found.iter().fold(clipped(text, WITH_FURTHER_MISSES), |text, it| format!("{text}; {it}"));
            return Self { text, misses, has_mistake: true, is_tied: false };
        }

        let tie = tie(state, first.iter().chain(&later))
            .filter(|_| tie_matters && distance != Some(Distance::Excluded));
        let sentence = |miss: &Miss| {
            let names = names(state, &miss.nodes);
            let (text, has_names) = statement(&miss.reasons, &names, miss.nodes.len());
            let is_clear =
                has_names || tie.as_ref().is_some_and(|(_, nodes)| nodes.len() == miss.nodes.len());
            if is_clear { text } else { format!("{text} (nearest: {names})") }
        };
        let mut text = match &tie {
            Some((subject, nodes)) => {
                joined(&format!("{subject} ties the pod to {}", names(state, nodes)), &sentence(lead))
            }
            None => sentence(lead),
        };
        for further in misses.iter().skip(1).map(sentence) {
            if text.len() + further.len() <= WITH_FURTHER_MISSES {
                text += &format!(". {further}");
            }
        }
        Self { text, misses, has_mistake: false, is_tied: tie.is_some() }
    }
}

/// What confines the pod, and the nodes that are left to it.
fn tie<'a>(state: &State, rejections: impl Iterator<Item = &'a Rejection>) -> Option<(&'a str, NodeSet)> {
    let (mut subject, mut left) = (None, state.cluster.nodes().clone());
    for Rejection { reason, nodes } in rejections.filter(|it| it.reason.distance == Distance::Excluded) {
        subject = subject.or(reason.tie.as_deref());
        nodes.iter().for_each(|nodes| left.remove_all(nodes));
    }
    Some((subject?, left))
}

fn names(state: &State, nodes: &NodeSet) -> String {
    if nodes.len() > MOST_NAMED {
        return format!("{} nodes", nodes.len());
    }
    let mut names: Vec<_> = nodes.iter().map(|node| state.cluster.node_name(node).as_str()).collect();
    names.sort_unstable();
    names.join(", ")
}

pub(super) fn in_full(Reason { summary, detail, .. }: &Reason) -> String {
    detail.as_ref().map_or_else(|| summary.clone(), |detail| joined(summary, detail))
}

/// Continues `lead` with a sentence, after a colon. A name keeps its capital.
pub(super) fn joined(lead: &str, sentence: &str) -> String {
    let word = sentence.split([' ', ',', '\'']).next().unwrap_or_default();
    let is_name = word.chars().skip(1).any(|c| !c.is_lowercase()) || ["Berth", "Kubernetes"].contains(&word);
    let first = if is_name { word.into() } else { word.to_lowercase() };
    format!("{lead}: {first}{}", &sentence[word.len()..])
}

/// One sentence with all the reasons why `count` nodes, called `names`, do not fit. Also returns whether it has the
/// names.
pub(crate) fn statement<'a>(
    reasons: impl IntoIterator<Item = &'a Reason>,
    names: &str,
    count: usize,
) -> (String, bool) {
    let (mut clauses, mut has_names) = (Vec::<Cow<str>>::new(), false);
    for reason in reasons {
        let clause = match &reason.detail {
            Some(detail) if detail.starts_with("The pod") => detail.into(),
            _ => {
                let clause = in_full(reason);
                let Some(rest) = clause.strip_prefix("node(s) ") else {
                    clauses.push(clause.into());
                    continue;
                };
                has_names = true;
                let singular = [("were ", "was "), ("had their ", "had its ")]
                    .into_iter()
                    .find_map(|(plural, singular)| Some(format!("{singular}{}", rest.strip_prefix(plural)?)));
                format!("{names} {}", singular.as_deref().filter(|_| count == 1).unwrap_or(rest)).into()
            }
        };
        if !clauses.contains(&clause) {
            clauses.push(clause);
        }
    }
    let mut clauses = clauses.into_iter();
    let first = clauses.next().unwrap_or_default().into_owned();
    let text = clauses.fold(first, |text, clause| match clause.strip_prefix("The pod ") {
        Some(rest) => format!("{text}, and it {rest}"),
        None => format!("{text}, and {clause}"),
    });
    (text, has_names)
}

/// Cuts a text to at most `bytes`, and marks the cut.
pub(crate) fn clipped(mut text: String, bytes: usize) -> String {
    const MARK: char = '…';
    if text.len() > bytes {
        text.truncate(text.floor_char_boundary(bytes.saturating_sub(MARK.len_utf8())));
        text.push(MARK);
    }
    text
}
