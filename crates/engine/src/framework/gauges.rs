//! Gauges that are computed for one scrape. They are stored as tables, since a scrape has a row for every card.

use berth_model::Text;

#[derive(Debug)]
pub struct Gauge {
    pub name: &'static str,
    pub labels: &'static [&'static str],
    pub help: &'static str,
}

impl Gauge {
    pub const fn new(name: &'static str, labels: &'static [&'static str], help: &'static str) -> Self {
        Self { name, labels, help }
    }
}

/// Rows of label values, each with a number for every one of some gauges.
#[derive(Debug)]
pub struct Table {
    pub gauges: &'static [Gauge],
    width: usize,
    labels: Vec<Text>,
    values: Vec<f64>,
}

impl Table {
    /// A row's label values and its number for one gauge. `None` past the last row.
    pub fn sample(&self, gauge: usize, row: usize) -> Option<(&[Text], f64)> {
        let value = *self.values.get(row * self.gauges.len() + gauge)?;
        Some((&self.labels[row * self.width..][..self.width], value))
    }
}

#[derive(Debug, Default)]
pub struct Gauges(pub Vec<Table>);

impl Gauges {
    /// Leaves a gauge out of a row.
    pub const ABSENT: f64 = f64::NAN;

    /// Adds a value for each of `gauges`. Each takes as many of the `labels` as it has names for.
    pub fn add<const N: usize, const L: usize>(
        &mut self,
        gauges: &'static [Gauge; N],
        labels: [Text; L],
        values: [f64; N],
    ) {
        let at =
            self.0.iter().position(|table| table.gauges[0].name == gauges[0].name).unwrap_or_else(|| {
                self.0.push(Table { gauges, width: L, labels: Vec::new(), values: Vec::new() });
                self.0.len() - 1
            });
        self.0[at].labels.extend(labels);
        self.0[at].values.extend(values);
    }
}
