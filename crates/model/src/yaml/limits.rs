//! Refuses a small text that would take minutes or gigabytes to read.

use std::{cell::Cell, fmt};

use granit_parser::{ErrorKind, Scanner, StrInput};
use serde::de::{
    self, DeserializeSeed, EnumAccess, IgnoredAny, MapAccess, SeqAccess, VariantAccess, Visitor,
};

use super::anchors::may_have_aliases;
use crate::words::shortened;

/// The limit is that of `serde_json` and `serde_yaml`.
const TOO_DEEP: &str = "nested deeper than the limit of 127 levels";
const TOO_LARGE: &str = "aliases expand the text past the limit of 32 MiB plus ten times its size";

const EXPANDED_BYTES: usize = 32 << 20;
const EXPANDED_TIMES: usize = 10;
/// The size that each value counts for besides its text, so that empty values count against the limit too.
const BYTES_PER_VALUE: usize = 8;

/// What a map counts for besides its entries, since it takes far more memory than they do.
const BYTES_PER_MAP: usize = 64;

/// The most opening brackets that may follow a place where the depth check has to stop.
const UNCHECKED_BRACKETS: usize = 4096;

/// Formats a parser's error, and replaces its messages about limits with ones that state the limit.
pub(super) fn reword(error: &dyn fmt::Display) -> String {
    shortened(&error.to_string())
        .replace("recursion limit exceeded", TOO_DEEP)
        .replace("repetition limit exceeded", TOO_LARGE)
}

pub(super) struct Limits {
    /// What is left of [`EXPANDED_BYTES`], which all texts share.
    spare_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { spare_bytes: EXPANDED_BYTES }
    }
}

impl Limits {
    /// Checks the limits on nesting and on alias expansion, and stores no values.
    pub(super) fn check(&mut self, text: &str) -> Result<(), String> {
        check_depth(text)?;
        if may_have_aliases(text) {
            let left = Cell::new(text.len().saturating_mul(EXPANDED_TIMES).saturating_add(self.spare_bytes));
            let mut documents = serde_yaml::Deserializer::from_str(text);
            let walked = documents.try_for_each(|it| ByteBudget(&left).deserialize(it));
            self.spare_bytes = self.spare_bytes.min(left.get());
            walked.map_err(|error| reword(&error))?;
        }
        Ok(())
    }
}

/// Refuses deep nesting. `serde_yaml` checks the depth only once it has scanned and stored a whole document, which takes
/// quadratic time in the depth of brackets. This uses a scanner that stops at a limit.
fn check_depth(text: &str) -> Result<(), String> {
    // `serde_yaml` follows YAML 1.1, in which these end a line, and so a comment.
    let text = text.replace(['\u{85}', '\u{2028}', '\u{2029}'], "\n");
    let Some(error) = Scanner::new(StrInput::new(&text)).find_map(Result::err) else { return Ok(()) };
    let place = error.marker();
    let rest = place.byte_offset().and_then(|at| text.get(at..)).unwrap_or(&text);
    let cause = match error.kind() {
        ErrorKind::RecursionLimitExceeded => TOO_DEEP.into(),
        // `serde_yaml`, like `kubectl`, forgives a few slips, such as a comment with no space before it.
        _ if rest.matches(['[', '{']).nth(UNCHECKED_BRACKETS).is_none() => return Ok(()),
        _ => error.info(),
    };
    Err(format!("{cause} at line {} column {}", place.line(), place.col() + 1))
}

/// A visitor that subtracts each value's size from the bytes that remain, and fails when they run out.
#[derive(Clone, Copy)]
struct ByteBudget<'a>(&'a Cell<usize>);

impl ByteBudget<'_> {
    fn spend<E: de::Error>(self, bytes: usize) -> Result<(), E> {
        self.0.set(self.0.get().checked_sub(bytes).ok_or_else(|| E::custom(TOO_LARGE))?);
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for ByteBudget<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        self.spend(BYTES_PER_VALUE)?;
        deserializer.deserialize_any(self)
    }
}

macro_rules! accept {
    ($($method:ident($($type:ty)?)),*) => {$(
        fn $method<E: de::Error>(self $(, _: $type)?) -> Result<(), E> {
            Ok(())
        }
    )*};
}

impl<'de> Visitor<'de> for ByteBudget<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    accept!(
        visit_unit(),
        visit_none(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_i128(i128),
        visit_u128(u128),
        visit_f64(f64)
    );

    fn visit_str<E: de::Error>(self, text: &str) -> Result<(), E> {
        self.spend(text.len())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(self)?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        self.spend(BYTES_PER_MAP)?;
        while entries.next_entry_seed(self, self)?.is_some() {}
        Ok(())
    }

    /// Visits a value that has a YAML tag.
    fn visit_enum<A: EnumAccess<'de>>(self, tagged: A) -> Result<(), A::Error> {
        tagged.variant::<IgnoredAny>()?.1.newtype_variant_seed(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::yaml::{Parser, documents};

    #[track_caller]
    fn assert_refused(text: &str, limit: &str) {
        let cause = documents(text).map(drop).unwrap_err();
        assert!(cause.contains(limit), "{cause:.300}");
    }

    #[test]
    fn deep_nesting_is_refused_in_every_style() {
        // Each of the first three would take hours to scan to its end.
        assert_refused(&"[".repeat(1 << 20), TOO_DEEP);
        assert_refused(&format!("a: {}", "[[],".repeat(1 << 20)), TOO_DEEP);
        assert_refused(&"{a: ".repeat(1 << 20), TOO_DEEP);
        assert_refused(&r#"{"a":"#.repeat(200), TOO_DEEP);
        assert_refused(&"- ".repeat(5000), TOO_DEEP);
        assert_refused("a: &a [*a]", TOO_DEEP);
    }

    #[test]
    fn the_deepest_allowed_nesting_and_brackets_in_quotes_are_read() {
        let deepest = "[".repeat(127) + &"]".repeat(127);
        assert!(documents(&deepest).is_ok() && documents(&format!("--- {deepest}")).is_ok());
        let brackets = "[".repeat(5000);
        assert_eq!(documents(&format!("a: '{brackets}'")).unwrap()[0]["a"], brackets);
    }

    #[test]
    fn aliases_of_aliases_or_of_a_long_value_are_refused() {
        let level = |n: usize| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(10));
        assert_refused(&format!("a0: &a0 x\n{}", (1..10).map(level).collect::<String>()), TOO_LARGE);
        let (long, aliases) = ("x".repeat(10_000), "*a,".repeat(10_000));
        assert_refused(&format!("a: &a {long}\nb: [{aliases}]"), TOO_LARGE);
        assert_refused(&format!("{{a: &a [!tag {long}], b: [{aliases}]}}"), TOO_LARGE);
        let modest = format!("---\na: &a {long}\nb: [{}]\n", "*a,".repeat(2000));
        assert_refused(&modest.repeat(2), TOO_LARGE);
    }

    #[test]
    fn five_thousand_nodes_can_share_a_template() {
        let labels: String = (0..10).map(|n| format!("label-{n}: {}, ", "x".repeat(200))).collect();
        let text = format!("template: &t {{{labels}}}\nitems:\n{}", "- {<<: *t, name: n}\n".repeat(5000));
        assert_eq!(documents(&text).unwrap()[0]["items"][4999].as_object().unwrap().len(), 11);
    }

    #[test]
    fn depth_is_refused_whatever_hides_it() {
        // Each would take many minutes to scan to its end.
        for level in [r#"["]","#, "[']',", "[ # ]\n", r#"["\"]","#, "{a: '}', b: ", "[ #\u{2028}[ #]]\n"] {
            assert_refused(&format!("a: {}", level.repeat(1 << 18)), TOO_DEEP);
        }
        let brackets = "[".repeat(1 << 18);
        assert_refused(&format!("a: '{brackets}'\nb: {brackets}"), TOO_DEEP);
        assert_refused(&format!("a: #\u{2028}  {brackets}"), TOO_DEEP);
    }

    #[test]
    fn many_texts_share_the_limit_on_aliases() {
        let text = format!("a: &a {}\nb: [{}]\n", "x".repeat(10_000), "*a,".repeat(2000));
        let mut parser = Parser::default();
        assert!(parser.parse(&text).is_ok());
        assert!(parser.parse(&text).map(drop).unwrap_err().contains(TOO_LARGE));
        assert!(parser.parse("a: &a b\nc: *a").is_ok());
    }

    #[test]
    fn a_slip_that_stops_the_depth_check_is_forgiven_unless_very_many_brackets_follow() {
        assert!(documents(&format!("a: 'b'#c\nd: [{}]", "[],".repeat(1000))).is_ok());
        assert_refused(&format!("a: 'b'#c\nd: {}", "[".repeat(1 << 18)), "whitespace at line 1");
    }
}
