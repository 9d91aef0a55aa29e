//! Every message is true, names its cause first, and offers cures that work.

mod clusters;
mod cures;
mod figures;
mod messy;
mod properties;
mod world;
