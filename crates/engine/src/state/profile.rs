//! Which plugins serve which scheduler name.

use berth_model::Text;

/// The plugins of one scheduler name, as indexes into the list of all plugins.
#[derive(Clone, Debug)]
pub struct Profile {
    pub name: Text,
    /// The plugins that are on at every extension point except scoring, in the order that they run.
    pub enabled: Vec<usize>,
    /// Each with its weight.
    pub scorers: Vec<(usize, f64)>,
}
