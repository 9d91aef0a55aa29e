//! What a plugin says of teams: who shares the cluster, and what each is promised and allowed.

use berth_model::{Pod, Resources, Text};

/// Says which teams there are. After a change the plugin must return [`Affects::PodsAndNodes`](super::Affects).
///
/// The engine counts their use and keeps their rules, in every profile.
pub trait Teams {
    /// Each comes after its parent.
    fn teams(&self) -> &[Team];

    /// The index of the pod's team. The pods that have none share the cluster as one more team.
    fn team_of(&self, pod: &Pod) -> Option<usize>;

    /// What is wrong or doubtful in the teams' settings. Each sentence names the place.
    fn problems(&self) -> &[String];
}

#[derive(Clone, Debug, PartialEq)]
pub struct Team {
    pub name: Text,
    /// Where it is defined, such as `Queue research`.
    pub source: String,
    /// An index into [`Teams::teams`].
    pub parent: Option<usize>,
    /// By resource name, [`CARDS`], or that and a slash and a model.
    pub guarantee: Resources,
    pub max: Resources,
    /// At least 1.
    pub weight: u32,
    /// If not, all its pods count as covered by its guarantee.
    pub is_reclaimable: bool,
}

/// The unit in which a whole device is 1, and a slice the part of its card that it takes.
pub const CARDS: &str = "cards";
