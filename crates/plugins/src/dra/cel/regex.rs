//! `matches`, `find` and `findAll`. As in Go, `\d`, `\w` and `\b` are ASCII. With no Unicode tables, the time to
//! compile a pattern is bounded by its size too.

use cel::{
    DeclarationError, Env, ExecutionError, add_member_overload,
    common::{
        types::{CelBool, CelInt, CelList, CelString},
        value::Val,
    },
};
use regex_lite::{Regex, RegexBuilder};

use super::cost;

/// Replaces the library's `matches`, which has no limit on its cost.
pub(super) const MATCHES: &str = "@matches";

pub(super) fn register(env: &mut Env) -> Result<(), DeclarationError> {
    add_member_overload!(env, fn matches: (CelString, CelString) -> Result<CelBool>, name = MATCHES)?;
    add_member_overload!(env, fn find: (CelString, CelString) -> Result<CelString>)?;
    add_member_overload!(env, fn find_all: (CelString, CelString) -> Result<CelList>)?;
    add_member_overload!(env, fn find_some: (CelString, CelString, CelInt) -> Result<CelList>, name = "findAll")
}

/// Compiles a pattern, and returns what one search of `text` costs. A short pattern can compile to a large
/// automaton, whose size the library does not tell, so growing limits are tried.
fn compile(pattern: &str, text: &str) -> Result<(Regex, u64), ExecutionError> {
    let mut bytes = (64 * pattern.len()).max(512);
    loop {
        cost::charge(bytes as u64 / 64)?;
        match RegexBuilder::new(pattern).size_limit(bytes).build() {
            Ok(regex) => {
                let groups = regex.captures_len() as u64;
                cost::charge(groups * bytes as u64 / 1024)?;
                return Ok((regex, (text.len() as u64 + 1) * bytes as u64 / 512));
            }
            Err(error) if error.to_string().contains("size limit") => bytes *= 4,
            Err(error) => return Err(ExecutionError::function_error(&format!("regex {pattern:?}"), error)),
        }
    }
}

fn matches(text: &CelString, pattern: &CelString) -> Result<CelBool, ExecutionError> {
    let (regex, search) = compile(pattern, text)?;
    cost::charge(search)?;
    Ok(regex.is_match(text).into())
}

fn find(text: &CelString, pattern: &CelString) -> Result<CelString<'static>, ExecutionError> {
    let (regex, search) = compile(pattern, text)?;
    cost::charge(search)?;
    Ok(regex.find(text).map_or("", |found| found.as_str()).to_owned().into())
}

fn find_all(text: &CelString, pattern: &CelString) -> Result<CelList<'static>, ExecutionError> {
    find_some(text, pattern, &CelInt::from(-1))
}

fn find_some(
    text: &CelString,
    pattern: &CelString,
    most: &CelInt,
) -> Result<CelList<'static>, ExecutionError> {
    let (regex, search) = compile(pattern, text)?;
    let mut searches = regex.find_iter(text).take(usize::try_from(*most.inner()).unwrap_or(usize::MAX));
    let mut all: Vec<Box<dyn Val>> = Vec::new();
    loop {
        cost::charge(search)?;
        let Some(found) = searches.next() else { return Ok(all.into()) };
        all.push(Box::new(CelString::from(found.as_str().to_owned())));
    }
}
