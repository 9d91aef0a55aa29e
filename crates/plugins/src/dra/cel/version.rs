//! Kubernetes' semantic version library for CEL.

use cel::{
    DeclarationError, Env, ExecutionError, add_member_overload, add_overload,
    common::types::{CelBool, CelInt, CelString},
};

use super::value::ordered_type;

/// Holds no build metadata, which no comparison counts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Version(semver::Version);

ordered_type!(Version, "kubernetes.Semver");

impl Version {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        match semver::Version::parse(text) {
            Ok(version) => Ok(Self(semver::Version { build: semver::BuildMetadata::EMPTY, ..version })),
            Err(_) => Err(format!("{text:?} is not a semantic version, such as 1.2.3")),
        }
    }

    pub(super) fn prerelease(&self) -> &str {
        &self.0.pre
    }
}

pub(super) fn register(env: &mut Env) -> Result<(), DeclarationError> {
    add_comparisons(env)?;
    add_overload!(env, fn strict: (CelString) -> Result<Version>, name = "semver")?;
    add_overload!(env, fn lenient: (CelString, CelBool) -> Result<Version>, name = "semver")?;
    add_overload!(env, fn is_strict: (CelString) -> CelBool, name = "isSemver")?;
    add_overload!(env, fn is_lenient: (CelString, CelBool) -> CelBool, name = "isSemver")?;
    add_member_overload!(env, fn major: (Version) -> CelInt)?;
    add_member_overload!(env, fn minor: (Version) -> CelInt)?;
    add_member_overload!(env, fn patch: (Version) -> CelInt)
}

fn strict(text: &CelString) -> Result<Version, ExecutionError> {
    Version::parse(text).map_err(|why| ExecutionError::function_error("semver", why))
}

fn lenient(text: &CelString, normalize: &CelBool) -> Result<Version, ExecutionError> {
    if *normalize.inner() { strict(&normalized(text).into()) } else { strict(text) }
}

/// Drops a `v` and leading zeros, and adds a missing minor or patch number: `v01.2` is `1.2.0`.
fn normalized(text: &str) -> String {
    let parts = text.strip_prefix('v').unwrap_or(text).splitn(3, '.').map(|mut part| {
        while part.starts_with('0') && part[1..].starts_with(|c: char| c.is_ascii_digit()) {
            part = &part[1..];
        }
        part
    });
    parts.chain(["0"; 2]).take(3).collect::<Vec<_>>().join(".")
}

fn is_strict(text: &CelString) -> CelBool {
    strict(text).is_ok().into()
}

fn is_lenient(text: &CelString, normalize: &CelBool) -> CelBool {
    lenient(text, normalize).is_ok().into()
}

fn major(this: &Version) -> CelInt {
    this.0.major.cast_signed().into()
}

fn minor(this: &Version) -> CelInt {
    this.0.minor.cast_signed().into()
}

fn patch(this: &Version) -> CelInt {
    this.0.patch.cast_signed().into()
}
