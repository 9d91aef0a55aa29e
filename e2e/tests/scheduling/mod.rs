//! The scheduling loop, from a pod's creation to its Binding or its reason.

mod advisor;
mod demo;
mod extenders;
mod placing;
mod reporting;
mod serving;
