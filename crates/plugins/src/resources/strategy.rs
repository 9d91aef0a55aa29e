//! NodeResourcesFit's three scoring strategies, with kube-scheduler's rounding.

use berth_engine::{NodeSet, PerNode, Scores};
use berth_model::tree::Fault;
use serde::Deserialize;

use super::{
    scoring::{ResourceSpec, floor, keep_if, or_cpu_and_memory},
    table::FloatUsage,
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Strategy {
    r#type: StrategyType,
    pub(super) resources: Vec<ResourceSpec>,
    requested_to_capacity_ratio: Curve,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
pub(super) enum StrategyType {
    #[default]
    LeastAllocated,
    MostAllocated,
    RequestedToCapacityRatio,
}

/// The arguments of the `v1beta1` plugins that each became a scoring strategy.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct FormerArgs {
    resources: Vec<ResourceSpec>,
    shape: Vec<Point>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Curve {
    shape: Vec<Point>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
struct Point {
    utilization: u8,
    score: u8,
}

/// One resource's part in a pod's score.
pub(super) struct Term<'a> {
    pub(super) float_usage: &'a PerNode<FloatUsage>,
    pub(super) request: f64,
    pub(super) weight: f64,
}

impl Strategy {
    pub(super) fn former(kind: StrategyType, FormerArgs { resources, shape }: FormerArgs) -> Self {
        Self { r#type: kind, resources, requested_to_capacity_ratio: Curve { shape } }
    }

    /// Fills in the defaults and checks the ranges.
    pub(super) fn checked(mut self) -> Result<Self, Fault> {
        self.resources = or_cpu_and_memory(self.resources);
        for (index, resource) in self.resources.iter_mut().enumerate() {
            resource.weight = resource.weight.max(1);
            if resource.weight > 100 {
                return Err(Fault::new("must be from 1 to 100")
                    .under("weight")
                    .under(index)
                    .under("resources"));
            }
        }
        let shape = &self.requested_to_capacity_ratio.shape;
        let cause = if shape.is_empty() && self.r#type == StrategyType::RequestedToCapacityRatio {
            "needs at least one point"
        } else if shape.iter().any(|point| point.utilization > 100 || point.score > 10) {
            "utilization runs from 0 to 100, and score from 0 to 10"
        } else if !shape.is_sorted_by(|a, b| a.utilization < b.utilization) {
            "utilization must rise from each point to the next"
        } else {
            return Ok(self);
        };
        Err(Fault::new(cause).under("shape").under("requestedToCapacityRatio"))
    }

    pub(super) fn score(&self, terms: &[Term], nodes: &NodeSet, scores: &mut Scores) {
        let percent = |part: f64, whole: f64| floor(part * 100.0 / whole);
        match self.r#type {
            StrategyType::LeastAllocated => {
                add_means(terms, nodes, scores, 0.0, |used, all| (percent(all - used, all), true))
            }
            StrategyType::MostAllocated => {
                add_means(terms, nodes, scores, 0.0, |used, all| (percent(used, all), true))
            }
            StrategyType::RequestedToCapacityRatio => add_means(terms, nodes, scores, 0.5, |used, all| {
                let score = self.requested_to_capacity_ratio.at(percent(used, all) as i32);
                (score.into(), score != 0)
            }),
        }
    }
}

/// Gives each node the weighted mean over the resources that it has, rounded down after adding `bias`.
/// `rate` takes what is used and what there is, and returns the resource's score and whether that counts.
fn add_means(
    terms: &[Term],
    nodes: &NodeSet,
    scores: &mut Scores,
    bias: f64,
    rate: impl Fn(f64, f64) -> (f64, bool),
) {
    let weigh = |term: &Term, usage: FloatUsage| {
        let (score, counts) = rate(usage.used_with(term.request), usage.allocatable);
        let is_counted = counts & (usage.allocatable > 0.0);
        (keep_if(is_counted, score * term.weight), keep_if(is_counted, term.weight))
    };
    let plus = |a: (f64, f64), b: (f64, f64)| (a.0 + b.0, a.1 + b.1);
    let mean = |(sum, weights): (f64, f64)| floor(sum / weights.max(1.0) + bias);
    if let [first, second] = terms {
        // Fast path for two resources, the default. Scoring them is most of the cost of a decision.
        scores.add_from(
            nodes,
            [first.float_usage, second.float_usage],
            #[inline(always)]
            |a, b| mean(plus(weigh(first, a), weigh(second, b))),
        );
    } else {
        for node in nodes.iter() {
            let weighed = terms.iter().map(|term| weigh(term, term.float_usage[node]));
            scores.add(node, mean(weighed.fold((0.0, 0.0), plus)));
        }
    }
}

impl Curve {
    /// The score at a utilization: linear between the points, and constant before the first and after the last.
    fn at(&self, utilization: i32) -> i32 {
        let mut points =
            self.shape.iter().map(|point| (i32::from(point.utilization), i32::from(point.score) * 10));
        let mut left = points.next().unwrap_or_default();
        for right in points {
            if utilization <= right.0 {
                return left.1 + (right.1 - left.1) * (utilization - left.0).max(0) / (right.0 - left.0);
            }
            left = right;
        }
        left.1
    }
}
