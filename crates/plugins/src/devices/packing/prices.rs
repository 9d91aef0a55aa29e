//! Prices each amount of free card, given the sizes of request in the mix.
//!
//! If all pods were known, packing them into cards would be the cutting-stock problem. The dual of its linear
//! programme prices each size: one that fills gaps which others leave anyway is cheap, and one that makes the rest
//! of a card useless costs the whole card. A gap's price is the highest total price of pods that fit into it.

/// How many equal steps a card is divided into.
pub(super) const STEPS: usize = 200;

/// Demand is scaled to a little above supply, so that the cards are what limits the solution.
const DEMAND_OVER_SUPPLY: f64 = 1.05;
/// A bound far above the usual number. Stopping early only makes the prices rougher.
const MAX_PIVOTS: usize = 400;
const TINY: f64 = 1e-9;

/// One size of request.
pub(super) struct RequestSize {
    /// How often it is asked for, in any unit.
    pub(super) count: f64,
    /// The capacity that placing one puts to use, in cards.
    pub(super) reward: f64,
    /// The steps that it takes of each size of card, from 1 to [`STEPS`]. `None` where it does not fit.
    pub(super) steps: Vec<Option<usize>>,
}

/// For each size of card, the prices of 0 to [`STEPS`] free steps. `cards` has the number of cards of each size.
pub(super) fn tables(requests: &[RequestSize], cards: &[f64]) -> Vec<Vec<f64>> {
    let all_cards: f64 = cards.iter().sum();
    let asked: f64 = requests.iter().map(|request| request.count * request.reward).sum();
    let request = requests.iter().map(|request| DEMAND_OVER_SUPPLY * request.count / asked);
    // A row for each request size limits how many are placed, and one for each card size how many are used.
    let mut simplex = Simplex::new(request.chain(cards.iter().map(|count| count / all_cards)).collect());
    let fillings =
        |duals: &[f64]| (0..cards.len()).map(|size| fill(requests, size, duals)).collect::<Vec<_>>();

    for _ in 0..MAX_PIVOTS {
        let (duals, mut column) = (&simplex.duals, vec![0.0; simplex.duals.len()]);
        if let Some(row) = duals.iter().position(|&dual| dual < -TINY) {
            column[row] = 1.0;
            simplex.enter(&column, -duals[row]);
            continue;
        }
        let fillings = fillings(duals);
        let gain = |size: usize| fillings[size][STEPS].price - duals[requests.len() + size];
        let best = (0..cards.len()).max_by(|&a, &b| gain(a).total_cmp(&gain(b)));
        let Some(size) = best.filter(|&size| gain(size) > TINY) else { break };
        column[requests.len() + size] = 1.0;
        let mut free = STEPS;
        while let Some((request, steps)) = fillings[size][free].last {
            column[request] += 1.0;
            free -= steps;
        }
        simplex.enter(&column, gain(size));
    }
    fillings(&simplex.duals).iter().map(|table| table.iter().map(|it| it.price).collect()).collect()
}

/// The set of requests with the highest price that fits into a gap.
#[derive(Clone, Copy, Default)]
struct Filling {
    price: f64,
    /// One of its requests, with the steps that it takes.
    last: Option<(usize, usize)>,
}

/// Solves the knapsack problem for every gap in one size of card.
fn fill(requests: &[RequestSize], size: usize, duals: &[f64]) -> Vec<Filling> {
    let mut best = vec![Filling::default(); STEPS + 1];
    for (at, (request, dual)) in requests.iter().zip(duals).enumerate() {
        let Some(steps) = request.steps[size] else { continue };
        for free in steps..=STEPS {
            let price = best[free - steps].price + request.reward - dual;
            if price > best[free].price + TINY / 1000.0 {
                best[free] = Filling { price, last: Some((at, steps)) };
            }
        }
    }
    best
}

/// The revised simplex method, for a maximum under upper limits. Its columns are made as they are needed.
struct Simplex {
    /// The inverse of the basis matrix.
    inverse: Vec<Vec<f64>>,
    /// The values of the basic variables.
    values: Vec<f64>,
    duals: Vec<f64>,
}

impl Simplex {
    fn new(limits: Vec<f64>) -> Self {
        let rows = limits.len();
        let unit = |row| (0..rows).map(|column| f64::from(u8::from(row == column))).collect();
        Self { inverse: (0..rows).map(unit).collect(), values: limits, duals: vec![0.0; rows] }
    }

    /// Brings in a column whose reduced cost is `gain`.
    fn enter(&mut self, column: &[f64], gain: f64) {
        let rates: Vec<f64> =
            self.inverse.iter().map(|row| row.iter().zip(column).map(|(a, b)| a * b).sum()).collect();
        let reach = |row: usize| self.values[row] / rates[row];
        let limiting = (0..rates.len()).filter(|&row| rates[row] > TINY);
        let Some(leaving) = limiting.min_by(|&a, &b| reach(a).total_cmp(&reach(b))) else { return };
        let value = reach(leaving);
        let pivot: Vec<_> = self.inverse[leaving].iter().map(|entry| entry / rates[leaving]).collect();
        for (row, rate) in rates.iter().enumerate() {
            self.inverse[row].iter_mut().zip(&pivot).for_each(|(entry, pivot)| *entry -= rate * pivot);
            self.values[row] -= rate * value;
            self.duals[row] += gain * pivot[row];
        }
        (self.inverse[leaving], self.values[leaving]) = (pivot, value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Prices in hundredths of a card, for requests given as their percent of the one card size and their count.
    fn price_by_percent(requests: &[(usize, f64)]) -> impl Fn(usize) -> f64 + use<> {
        let request = |&(percent, count): &(usize, f64)| RequestSize {
            count,
            reward: percent as f64 / 100.0,
            steps: vec![Some(percent * STEPS / 100)],
        };
        let table = tables(&requests.iter().map(request).collect::<Vec<_>>(), &[1.0]).remove(0);
        move |percent| (100.0 * table[percent * STEPS / 100]).round()
    }

    #[test]
    fn a_gap_is_worth_what_fits_into_it() {
        assert_eq!([29, 30, 59, 100].map(price_by_percent(&[(30, 1.0)])), [0.0, 30.0, 30.0, 90.0]);
    }

    #[test]
    fn a_gap_is_worth_nothing_where_there_are_more_gaps_than_pods_to_fill_them() {
        assert_eq!([20, 100].map(price_by_percent(&[(80, 10.0), (20, 1.0)])), [0.0, 80.0]);
        assert_eq!([20, 100].map(price_by_percent(&[(80, 1.0), (20, 10.0)])), [20.0, 100.0]);
    }

    #[test]
    fn a_small_card_is_worth_little_where_most_pods_need_a_large_one() {
        let small = RequestSize { count: 1.0, reward: 0.4, steps: vec![Some(STEPS), Some(STEPS / 4)] };
        let large = RequestSize { count: 20.0, reward: 1.6, steps: vec![None, Some(STEPS)] };
        let tables = tables(&[small, large], &[1.0, 1.0]);
        assert!(tables[0][STEPS] < 1e-6 && (tables[1][STEPS] - 1.6).abs() < 1e-6, "{tables:?}");
    }
}
