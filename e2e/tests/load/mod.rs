//! Placing by measured load, and the annotator that measures it.

mod annotate;
mod cards;
mod placement;
