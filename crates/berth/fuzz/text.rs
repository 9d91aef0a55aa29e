//! Parsers of one line of text. What they accept must read the same once Berth has written it.

use berth_model::{LabelSelector, Quantity};

use super::Target;

pub(super) struct Quantities;

impl Target for Quantities {
    fn seeds(&self) -> Vec<Vec<u8>> {
        ["500m", "1.5Gi", "+12E-3", ".5k", "9Ei"].map(Vec::from).into()
    }

    fn run(&self, input: &[u8]) -> bool {
        let Ok(quantity) = String::from_utf8_lossy(input).parse::<Quantity>() else { return false };
        assert_eq!(format!("{}n", quantity.nanos()).parse(), Ok(quantity));
        assert!(quantity.units() <= quantity.millis());
        true
    }
}

pub(super) struct Selectors;

impl Target for Selectors {
    fn seeds(&self) -> Vec<Vec<u8>> {
        ["a.io/pool in (cpu, gpu),size>4", "!zone, zone!=a,b notin (c)", "empty=,size,a==1,n<2"]
            .map(Vec::from)
            .into()
    }

    fn run(&self, input: &[u8]) -> bool {
        let Ok(selector) = String::from_utf8_lossy(input).parse::<LabelSelector>() else { return false };
        assert_eq!(selector.to_string().parse(), Ok(selector));
        true
    }
}
