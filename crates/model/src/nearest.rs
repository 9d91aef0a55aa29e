//! Finding the name that a mistyped one stands for.

/// The known name that `name` most likely stands for, if any is near.
///
/// A name is near if it differs in case and by one slip in four characters, three at most. It is also near if only a
/// suffix after a dash tells them apart, as with a workload and its pods.
pub fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    const MOST_SLIPS: usize = 3;
    let name = name.to_lowercase();
    let extends =
        |long: &str, short: &str| long.strip_prefix(short).is_some_and(|rest| rest.starts_with('-'));
    // A slip changes at most two of these bits. That rules most names out, and every pod's keys come here.
    let letters = |text: &str| text.chars().fold(0u32, |bits, letter| bits | 1 << (letter as u32 % 32));
    let own_letters = letters(&name);
    let distance = |known: &str| {
        let known = if known.contains(char::is_uppercase) { &known.to_lowercase() } else { known };
        let allowed = ((name.len().max(known.len()) + 1) / 4).min(MOST_SLIPS);
        let length_gap = name.len().abs_diff(known.len());
        if extends(known, &name) || extends(&name, known) {
            Some(length_gap)
        } else if length_gap <= allowed && (own_letters ^ letters(known)).count_ones() as usize <= 2 * allowed
        {
            Some(strsim::osa_distance(&name, known)).filter(|&slips| slips <= allowed)
        } else {
            None
        }
    };
    known.into_iter().filter_map(|known| Some((distance(known)?, known))).min().map(|(_, known)| known)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn only_a_near_name_is_suggested() {
        let known =
            ["NodeResourcesMostAllocated", "NodeAffinity", "NodeName", "limits", "web-5d4f-x7k2p", "berth"];
        for (name, expected) in [
            ("nodeaffinity", Some("NodeAffinity")),
            ("NodeAfinty", Some("NodeAffinity")),
            ("limit", Some("limits")),
            // Each slip takes one letter away altogether, and brings a new one.
            ("NxdeAffinizq", Some("NodeAffinity")),
            ("web", Some("web-5d4f-x7k2p")),
            ("berth-scheduler", Some("berth")),
            ("NodeResourceTopologyMatch", None),
            ("NodeNUMAResource", None),
            ("NodeLabel", None),
            ("", None),
        ] {
            assert_eq!(nearest(name, known), expected, "{name}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_name_within_the_allowed_slips_is_ruled_out(
            start in "[a-z]{0,6}",
            middles in ["[a-z0-9]{0,4}", "[a-z0-9]{0,4}"],
            end in "[a-z]{0,6}",
        ) {
            let [name, known] = middles.map(|middle| format!("{start}{middle}{end}"));
            let allowed = ((name.len().max(known.len()) + 1) / 4).min(3);
            prop_assert_eq!(nearest(&name, [&*known]).is_some(), strsim::osa_distance(&name, &known) <= allowed);
        }
    }
}
