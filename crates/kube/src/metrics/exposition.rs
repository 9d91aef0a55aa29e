//! Formats a scrape as OpenMetrics text. That is tens of megabytes in a large cluster, so it is made as the client
//! reads it.

use std::{collections::VecDeque, fmt::Write};

use berth_engine::{Gauge, Gauges, Table};
use berth_model::Text;

pub(super) type LabelSet<const N: usize> = [(&'static str, String); N];

const CHUNK_BYTES: usize = 64 << 10;

/// An iterator over the chunks of a scrape's text.
pub struct Exposition {
    counters: Option<String>,
    tables: VecDeque<Table>,
    /// The next gauge and row to write in the first table.
    gauge: usize,
    row: usize,
}

impl Exposition {
    pub(super) fn new(counters: String, gauges: Gauges) -> Self {
        Self { counters: Some(counters), tables: gauges.0.into(), gauge: 0, row: 0 }
    }
}

impl Iterator for Exposition {
    type Item = String;

    fn next(&mut self) -> Option<String> {
        let mut text = self.counters.take().or_else(|| self.tables.front().map(|_| String::new()))?;
        while let Some(table) = self.tables.front() {
            let Some(gauge @ Gauge { name, help, .. }) = table.gauges.get(self.gauge) else {
                self.tables.pop_front();
                self.gauge = 0;
                continue;
            };
            if text.len() >= CHUNK_BYTES {
                return Some(text);
            }
            if self.row == 0 {
                _ = write!(text, "# HELP {name} {help}.\n# TYPE {name} gauge\n");
            }
            (self.gauge, self.row) = match table.sample(self.gauge, self.row) {
                Some((labels, value)) => {
                    write_sample(&mut text, gauge, labels, value);
                    (self.gauge, self.row + 1)
                }
                None => (self.gauge + 1, 0),
            };
        }
        Some(text + "# EOF\n")
    }
}

fn write_sample(text: &mut String, gauge: &Gauge, labels: &[Text], value: f64) {
    if !value.is_finite() {
        return;
    }
    text.push_str(gauge.name);
    for (at, (name, value)) in gauge.labels.iter().zip(labels).enumerate() {
        text.extend([if at == 0 { "{" } else { "," }, name, "=\""]);
        if value.bytes().any(|byte| matches!(byte, b'\\' | b'"' | b'\n')) {
            text.push_str(&value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"));
        } else {
            text.push_str(value);
        }
        text.push('"');
    }
    let close = if gauge.labels.is_empty() { "" } else { "}" };
    _ = writeln!(text, "{close} {value}");
}

#[cfg(test)]
mod tests {
    use super::*;

    const PAIR: [Gauge; 2] = [Gauge::new("a", &["x", "y"], "First"), Gauge::new("b", &["x"], "Second")];

    #[test]
    fn labels_are_escaped_and_absent_values_left_out() {
        let mut gauges = Gauges::default();
        gauges.add(&PAIR, ["1".into(), "\"} 9\n\\".into()], [0.5, Gauges::ABSENT]);
        gauges.add(&PAIR, ["2".into(), "".into()], [Gauges::ABSENT, 3e10]);
        let expected = r#"c 1
# HELP a First.
# TYPE a gauge
a{x="1",y="\"} 9\n\\"} 0.5
# HELP b Second.
# TYPE b gauge
b{x="2"} 30000000000
# EOF
"#;
        assert_eq!(Exposition::new("c 1\n".into(), gauges).collect::<String>(), expected);
    }

    #[test]
    fn a_long_text_comes_in_small_pieces_with_every_line_once() {
        let mut gauges = Gauges::default();
        (0..20_000).for_each(|row| gauges.add(&PAIR, [row.to_string().into(), "y".into()], [1.0, 2.0]));
        let pieces: Vec<_> = Exposition::new(String::new(), gauges).collect();
        assert!(pieces.iter().all(|piece| piece.len() < CHUNK_BYTES + 100));
        let text = pieces.concat();
        assert_eq!(text.lines().count(), 2 * 20_002 + 1);
        assert_eq!(text.lines().collect::<std::collections::BTreeSet<_>>().len(), 2 * 20_002 + 1);
    }
}
