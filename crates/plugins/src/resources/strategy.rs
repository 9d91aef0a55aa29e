//! NodeResourcesFit's three ways to score, with upstream's rounding.

use berth_engine::{NodeSet, PerNode, Scores};
use berth_model::{Amount, tree::Fault};
use serde::Deserialize;

use super::{Scored, ledger::Cell, or_cpu_and_memory};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Strategy {
    r#type: Kind,
    pub(super) resources: Vec<Scored>,
    requested_to_capacity_ratio: Curve,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
pub(super) enum Kind {
    #[default]
    LeastAllocated,
    MostAllocated,
    RequestedToCapacityRatio,
}

/// The arguments of the three plugins that did this job in `v1beta1`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct FormerArgs {
    resources: Vec<Scored>,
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

impl Strategy {
    pub(super) fn former(kind: Kind, FormerArgs { resources, shape }: FormerArgs) -> Self {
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
        let cause = if shape.is_empty() && self.r#type == Kind::RequestedToCapacityRatio {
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

    /// Takes the column, the pod's request and the weight of each scored resource.
    pub(super) fn score_all<'a>(
        &self,
        resources: impl AsRef<[(&'a PerNode<Cell>, Amount, u32)]>,
        nodes: &NodeSet,
        scores: &mut Scores,
    ) {
        nodes.iter().for_each(|node| {
            let cells =
                resources.as_ref().iter().map(|&(cells, request, weight)| (cells[node], request, weight));
            scores.add(node, self.score(cells).into());
        });
    }

    #[inline]
    fn score(&self, resources: impl Iterator<Item = (Cell, Amount, u32)>) -> u32 {
        let (mut sum, mut weights) = (0, 0);
        for (cell, request, weight) in resources.filter(|(cell, ..)| cell.allocatable > 0) {
            // Exact below 70 TB, and unlike the integer product it cannot overflow.
            let percent = |part: Amount| (part as f64 * 100.0 / cell.allocatable as f64) as u32;
            let used = cell.used_with(request);
            let score = match self.r#type {
                Kind::LeastAllocated => percent(cell.allocatable - used),
                Kind::MostAllocated => percent(used),
                Kind::RequestedToCapacityRatio => {
                    match self.requested_to_capacity_ratio.at(percent(used) as i32) {
                        0 => continue,
                        score => score as u32,
                    }
                }
            };
            (sum, weights) = (sum + score * weight, weights + weight);
        }
        let rounding = if self.r#type == Kind::RequestedToCapacityRatio { weights / 2 } else { 0 };
        (sum + rounding).checked_div(weights).unwrap_or(0)
    }
}

impl Curve {
    /// Straight lines between the points, level beyond them.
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
