//! Placing by measured load, and the annotator that measures it.

mod annotate;
mod placement;
